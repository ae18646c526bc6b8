//! The one place where Lua files become a script.
//!
//! Each file is a whole Lua chunk, so the linter reads it as it is. Redis has no `require`, so a script
//! is sent behind one that knows the modules it uses.

use std::{collections::BTreeMap, fmt::Write, sync::OnceLock};

use redis::Cmd;

const MODULES: [(&str, &str); 10] = [
    ("clock", include_str!("../lua/clock.lua")),
    ("epoch", include_str!("../lua/epoch.lua")),
    ("revocation", include_str!("../lua/revocation.lua")),
    ("tokens", include_str!("../lua/tokens.lua")),
    ("values", include_str!("../lua/values.lua")),
    ("exclusive", include_str!("../poll/exclusive.lua")),
    ("holders", include_str!("../queue/holders.lua")),
    ("inbox", include_str!("../queue/inbox.lua")),
    ("line", include_str!("../queue/line.lua")),
    ("operations", include_str!("../queue/operations.lua")),
];

pub(crate) struct Script {
    main: &'static str,
    source_and_hash: OnceLock<(String, String)>,
}

impl Script {
    pub(crate) const fn new(main: &'static str) -> Self {
        Self { main, source_and_hash: OnceLock::new() }
    }

    pub(super) fn start(&self, with_source: bool) -> Cmd {
        let (source, hash) = self.source_and_hash.get_or_init(|| {
            let source = assemble(self.main);
            let hash = redis::Script::new(&source).get_hash().into();
            (source, hash)
        });
        let mut command = Cmd::with_capacity(16, 512);
        command.arg(if with_source { ["EVAL", source] } else { ["EVALSHA", hash] }.as_slice());
        command
    }
}

/// Lua makes a script's functions anew on each run, so a module waits until that run asks for it.
fn assemble(main: &str) -> String {
    let mut used = BTreeMap::new();
    find_modules(main, &mut used);
    let mut script = String::from("local loaded = {}\nlocal function require(name)\nif loaded[name] then\n");
    for (name, module) in used {
        _ = writeln!(script, "elseif name == '{name}' then loaded[name] = (function()\n{module}end)()");
    }
    script = script + "end\nreturn loaded[name]\nend\n" + main;
    // Redlock sends the source with every call.
    let code = script.lines().map(str::trim).filter(|line| !line.is_empty() && !line.starts_with("--"));
    code.collect::<Vec<_>>().join("\n")
}

fn find_modules(source: &str, used: &mut BTreeMap<&'static str, &'static str>) {
    for (name, module) in MODULES {
        if source.contains(&format!("require('{name}')")) && used.insert(name, module).is_none() {
            find_modules(module, used);
        }
    }
}
