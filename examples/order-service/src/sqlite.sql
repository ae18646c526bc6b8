-- No unique constraint or atomic decrement here would hide a failure of the guards.
CREATE TABLE orders (
    id INTEGER PRIMARY KEY,
    user TEXT NOT NULL,
    sku TEXT NOT NULL,
    quantity INTEGER NOT NULL,
    paid INTEGER NOT NULL DEFAULT FALSE
);
CREATE INDEX orders_by_user ON orders (user);

CREATE TABLE stock (
    sku TEXT PRIMARY KEY,
    quantity INTEGER NOT NULL,
    -- Unused, but part of version 1. The fence is in dlock's own table.
    token INTEGER NOT NULL
);

PRAGMA user_version = 1;
