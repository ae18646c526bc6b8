//! Each misuse is a compile error that says what to write. `TRYBUILD=overwrite` renews the pinned text.

#[test]
fn misuse_is_explained() {
    trybuild::TestCases::new().compile_fail("tests/ui/*.rs");
}
