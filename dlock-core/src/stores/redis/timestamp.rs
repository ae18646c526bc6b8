//! The `timestamp` strategy: polling in the format of the SETNX/GET/GETSET recipe.

use super::{client::Script, poll::Recipe};

static SCRIPT: Script = Script::new(concat!(
    include_str!("common.lua"),
    include_str!("revoke.lua"),
    include_str!("timestamp.lua")
));

pub(super) static RECIPE: Recipe = Recipe { script: &SCRIPT, owner_key: true };
