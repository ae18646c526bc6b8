-- No unique constraint or atomic decrement here would hide a failure of the guards.
CREATE TABLE orders (
    id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    "user" text NOT NULL,
    sku text NOT NULL,
    quantity bigint NOT NULL,
    paid boolean NOT NULL
);
CREATE INDEX orders_by_user ON orders USING hash ("user");

CREATE TABLE stock (
    sku text PRIMARY KEY,
    quantity bigint NOT NULL
);

INSERT INTO dlock_versions VALUES ('order-service', 1);
