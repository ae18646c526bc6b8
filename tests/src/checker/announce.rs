//! Sentinels and clusters tell their clients where the servers are. A worker's proxies put their own ports in
//! those replies, so that all its traffic goes through them, and none of the servers' own does.

use std::collections::HashMap;

use memchr::memmem::find_iter;

use super::planted::Flaw;
use crate::proxy::Proxy;

/// What comes just before a port in `CLUSTER SLOTS`, a redirection, and a sentinel's replies.
const BEFORE_A_PORT: [&str; 4] =
    ["127.0.0.1\r\n:", "127.0.0.1:", "127.0.0.1\r\n$5\r\n", "\r\nport\r\n$5\r\n"];

/// `proxies` stand before `ports`, which all have five digits.
pub(super) fn announce(proxies: &[Proxy], ports: &[u16], flaw: Option<Flaw>) {
    let digits = |port: u16| port.to_string().into_bytes();
    let fronts: HashMap<_, _> =
        ports.iter().zip(proxies).map(|(port, it)| (digits(*port), digits(it.port))).collect();
    for proxy in proxies {
        let fronts = fronts.clone();
        proxy.edit_replies(move |reply| {
            for at in BEFORE_A_PORT.map(|text| places_after(text, reply)).concat() {
                if let Some(front) = reply.get(at..at + 5).and_then(|port| fronts.get(port)) {
                    reply[at..at + 5].copy_from_slice(front);
                }
            }
            if flaw == Some(Flaw::PauseWronglySkipped) {
                claim_to_lack_nothing(reply);
            }
        });
    }
}

/// A promoted replica then reports that it has all of its predecessor's writes. The field before the one that
/// is changed lends it the room for more digits.
fn claim_to_lack_nothing(info: &mut [u8]) {
    let is_primary = !places_after("role:master", info).is_empty();
    for start in places_after("\r\nmaster_repl_offset:", info).into_iter().filter(|_| is_primary) {
        let start = start - "master_repl_offset:".len();
        let Some(end) = find_iter(&info[start..], "\r\nrepl_backlog_active").next() else { return };
        let lie = format!("second_repl_offset:{:0>1$}", u64::MAX / 2, end - "second_repl_offset:".len());
        info[start..start + end].copy_from_slice(lie.as_bytes());
    }
}

fn places_after(text: &str, reply: &[u8]) -> Vec<usize> {
    find_iter(reply, text).map(|at| at + text.len()).collect()
}
