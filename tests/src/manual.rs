//! Reading the manual's pages. Those that are listed here have their Rust blocks compiled, as doctests.

/// A fenced block of code.
pub struct Block<'a> {
    /// What follows the opening fence, such as `rust,no_run`.
    pub kind: &'a str,
    pub text: &'a str,
}

impl Block<'_> {
    /// As rustdoc does, this takes a block of no kind for Rust.
    pub fn is_rust(&self) -> bool {
        self.kind.is_empty() || self.kind.starts_with("rust")
    }
}

pub fn blocks(page: &str) -> impl Iterator<Item = Block<'_>> {
    page.split("```").skip(1).step_by(2).map(|block| {
        let (kind, text) = block.split_once('\n').expect("a fence has a line of its own");
        Block { kind, text }
    })
}

macro_rules! compile {
    ($($name:ident: $path:literal,)*) => {
        /// The pages whose Rust blocks are compiled.
        pub const COMPILED: &[&str] = &[$($path),*];
        $(
            #[cfg(doctest)]
            #[doc = include_str!(concat!("../../", $path))]
            struct $name;
        )*
    };
}

compile! {
    Readme: "README.md",
    Choosing: "docs/choosing.md",
    ExactlyOnce: "docs/exactly-once.md",
    Idempotency: "docs/idempotency.md",
    Layers: "docs/layers.md",
    Locker: "docs/locker.md",
    Macro: "docs/macro.md",
    Operating: "docs/operating.md",
    TestingYourApp: "docs/testing-your-app.md",
    Tutorial: "docs/tutorial.md",
    WritingAStrategy: "docs/contributing/writing-a-strategy.md",
    ZooKeeper: "docs/zookeeper.md",
}
