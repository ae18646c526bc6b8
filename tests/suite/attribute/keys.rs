use dlock_core::{LockError, key};
use proptest::{prelude::*, test_runner::RngSeed};

#[test]
fn plain_values_stay_plain() {
    struct Order {
        user: (u32, &'static str),
    }
    let (id, order, r#type) = (42, Order { user: (7, "zoë") }, "gift");
    assert_eq!(key!("order:{id}").unwrap(), "order:42");
    assert_eq!(key!("{order.user.0}-{order.user.1}.{r#type}").unwrap(), "7-zoë.gift");
    assert_eq!(key!("{{{id}}}é").unwrap(), "{42}é");
    assert_eq!(key!("report").unwrap(), "report");
}

#[test]
fn empty_and_oversized_values_are_refused() {
    for value in [String::new(), "x".repeat(1024)] {
        assert!(matches!(key!("a:{value}"), Err(LockError::InvalidKey(_))));
    }
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn moving_the_boundary_between_values_changes_the_key(a in "[-:%A3é]{1,3}", b in "[-:%A3é]{1,3}", c in "[-:%A3é]{1,3}") {
        type Template = fn(&str, &str) -> Result<String, LockError>;
        let templates: [(&str, Template); 4] = [
            (":", |x, y| key!("{x}:{y}")),
            ("-", |x, y| key!("{x}-{y}")),
            ("A", |x, y| key!("{x}A{y}")),
            ("é-", |x, y| key!("{x}é-{y}")),
        ];
        for (separator, key) in templates {
            prop_assert_ne!(key(&format!("{a}{separator}{b}"), &c)?, key(&a, &format!("{b}{separator}{c}"))?);
        }
    }
}
