//! The one place where Lua files become a script.
//!
//! Each file is a whole Lua chunk, so the linter reads it as it is. Redis has no `require`, so a script
//! is sent behind one that knows the modules it uses.

use std::{collections::BTreeMap, fmt::Write, sync::OnceLock};

use redis::{Arg, Cmd};

use super::super::keys::Keys;

const MODULES: [(&str, &str); 13] = [
    ("clock", include_str!("../lua/clock.lua")),
    ("epoch", include_str!("../lua/epoch.lua")),
    ("revocation", include_str!("../lua/revocation.lua")),
    ("tokens", include_str!("../lua/tokens.lua")),
    ("values", include_str!("../lua/values.lua")),
    ("exclusive", include_str!("../poll/exclusive.lua")),
    ("spared", include_str!("../eviction/spared.lua")),
    ("batch", include_str!("../queue/batch.lua")),
    ("holders", include_str!("../queue/holders.lua")),
    ("inbox", include_str!("../queue/inbox.lua")),
    ("line", include_str!("../queue/line.lua")),
    ("operations", include_str!("../queue/operations.lua")),
    ("presence", include_str!("../queue/presence.lua")),
];

/// Dragonfly refuses the keys that `queue` derives without this. To Redis it is a comment.
const FLAGS: &str = "--!df flags=allow-undeclared-keys\n";

pub(crate) struct Script {
    main: &'static str,
    /// The source and its hash: as it is, and inside spared.lua.
    forms: [OnceLock<(String, String)>; 2],
}

impl Script {
    pub(crate) const fn new(main: &'static str) -> Self {
        Self { main, forms: [OnceLock::new(), OnceLock::new()] }
    }

    /// The command up to its count of keys.
    pub(super) fn start(&self, with_source: bool) -> Cmd {
        self.start_form(with_source, false)
    }

    /// The whole command, to run inside spared.lua. `rest` is the count of keys and all after it.
    pub(super) fn sparing(&self, with_source: bool, layout: &Keys, rest: &Cmd) -> Cmd {
        let rest: Vec<_> = arguments(rest).collect();
        let count = str::from_utf8(rest[0]).ok().and_then(|digits| digits.parse().ok());
        let (keys, arguments) = rest[1..].split_at(count.expect("a script's keys are counted"));
        let mut command = self.start_form(with_source, true);
        command.arg(2 * keys.len()).arg(keys);
        for key in keys {
            command.arg(layout.deadlines_of(key));
        }
        command.arg(arguments);
        command
    }

    fn start_form(&self, with_source: bool, spares_keys: bool) -> Cmd {
        let (source, hash) = self.forms[usize::from(spares_keys)].get_or_init(|| {
            let wrapped = format!("return require('spared')(function()\n{}\nend)", self.main);
            let source = FLAGS.to_owned() + &assemble(if spares_keys { &wrapped } else { self.main });
            let hash = redis::Script::new(&source).get_hash().into();
            (source, hash)
        });
        let mut command = Cmd::with_capacity(16, 512);
        command.arg(if with_source { ["EVAL", source] } else { ["EVALSHA", hash] }.as_slice());
        command
    }
}

pub(super) fn arguments(command: &Cmd) -> impl Iterator<Item = &[u8]> {
    command
        .args_iter()
        .filter_map(|argument| if let Arg::Simple(bytes) = argument { Some(bytes) } else { None })
}

/// Lua makes a script's functions anew on each run, so a module waits until that run asks for it.
fn assemble(main: &str) -> String {
    let mut used = BTreeMap::new();
    find_modules(main, &mut used);
    let mut script = String::from(
        "local loaded = {}\nlocal function require(wanted)\nif loaded[wanted] then return loaded[wanted]\n",
    );
    for (name, module) in used {
        _ = writeln!(script, "elseif wanted == '{name}' then loaded[wanted] = (function()\n{module}end)()");
    }
    script = script + "end\nreturn loaded[wanted]\nend\n" + main;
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
