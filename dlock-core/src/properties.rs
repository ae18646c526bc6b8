//! Seeded property tests of the text formats: no panic, no collision, no secret in an error.

use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use proptest::{prelude::*, test_runner::RngSeed};

use crate::{
    KeyBuilder,
    backend::{Options, StoreUrl},
};

pub(crate) fn seeded() -> ProptestConfig {
    ProptestConfig {
        cases: 2000,
        rng_seed: RngSeed::Fixed(7),
        failure_persistence: None,
        ..Default::default()
    }
}

/// Few letters, so that values often look like each other's escapes.
const TRICKY: &str = "[a:/%325A\\-é]{1,5}";

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn a_key_splits_back_into_its_values(one in TRICKY, other in TRICKY, separator in "[:/\\-é]") {
        let mark = separator.chars().next().unwrap();
        let key = KeyBuilder::new().value_before(&one, mark).text(&separator).value(&other).finish().unwrap();
        let (left, right) = key.split_once(mark).unwrap();
        let decode = |text| percent_encoding::percent_decode_str(text).decode_utf8().unwrap().into_owned();
        prop_assert_eq!((decode(left), decode(right)), (one, other));
    }

    #[test]
    fn credentials_and_options_survive_encoding(user in ".{1,12}", password in ".{1,12}", prefix in ".{0,12}") {
        let [u, p, x] = [&user, &password, &prefix].map(|text| utf8_percent_encode(text, NON_ALPHANUMERIC).to_string());
        let mut url = StoreUrl::parse(&format!("redis://{u}:{p}@[::1]:7,b/2?prefix={x}"), Options::default()).unwrap();
        let addresses: Vec<_> = url.addresses(9).unwrap().iter().map(ToString::to_string).collect();
        prop_assert_eq!(addresses, ["[::1]:7", "b:9"]);
        prop_assert_eq!(url.options.prefix(), prefix);
        prop_assert_eq!((url.credentials.username, url.credentials.password), (Some(user), Some(password)));
    }

    #[test]
    fn a_raw_password_is_never_repeated(before in "[a@:/?#,&=%\\[\\]é ]{0,5}", after in "[a@:/?#,&=%\\[\\]é ]{0,5}") {
        let parsed = StoreUrl::parse(&format!("redis://:{before}secret{after}@host"), Options::default());
        let shown = parsed.and_then(|url| Ok((url.addresses(1)?, url.options.finish()?)));
        prop_assert!(!format!("{shown:?}").contains("secret"), "{:?}", shown);
    }

    #[test]
    fn any_text_parses_or_is_refused(scheme in "(redis://)?", rest in "[a1@:/?#,&=%\\[\\]é \"]{0,20}") {
        let addresses = StoreUrl::parse(&(scheme + &rest), Options::default()).and_then(|url| url.addresses(1));
        prop_assert!(addresses.map_or_else(|error| error.code() == "config", |found| !found.is_empty()));
    }
}
