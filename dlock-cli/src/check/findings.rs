//! From a deployment's settings to what it guarantees. docs/guarantees.md is the source of these rules.

use dlock_core::backend::{ServerInfo, StoreUrl};

use self::Finding::{Change, Guaranteed, NotGuaranteed};

pub(super) enum Finding {
    Tested(&'static str),
    Guaranteed(&'static str),
    NotGuaranteed(String),
    Change(&'static str),
}

impl Finding {
    pub(super) fn parts(&self) -> (&'static str, &str) {
        match self {
            Self::Tested(text) => ("tested", text),
            Guaranteed(text) => ("guaranteed", text),
            NotGuaranteed(text) => ("not-guaranteed", text),
            Change(text) => ("change", text),
        }
    }
}

pub(super) struct Deployment {
    pub(super) url: StoreUrl,
    pub(super) servers: Vec<ServerInfo>,
    pub(super) has_database: bool,
    pub(super) has_records: bool,
}

impl Deployment {
    pub(super) fn findings(mut self) -> Vec<Finding> {
        let mut findings = vec![
            Guaranteed(
                "While the store runs, a lock has one holder, who is told before it passes to another.",
            ),
            Guaranteed(
                "Each grant has a higher fencing token, and a crashed holder's lock ends with its lease.",
            ),
        ];
        match &*self.url.scheme {
            "zookeeper" => {
                findings.push(Guaranteed("Both hold through restarts, while the ensemble keeps its data."))
            }
            "postgres" | "postgresql" => findings.extend(self.on_postgres()),
            _ => findings.extend(self.on_redis()),
        }
        findings.extend(self.for_records());
        findings.sort_by_key(|finding| (matches!(finding, Change(_)), matches!(finding, NotGuaranteed(_))));
        findings
    }

    fn on_postgres(&self) -> Vec<Finding> {
        let mut findings = match self.lacking(|server| server.is_durable, "has fsync off") {
            None => vec![Guaranteed("Locks and records survive a crash of the server.")],
            Some(cause) => vec![
                NotGuaranteed(format!("A crash of the machine can lose locks and records: {cause}.")),
                Change("Set `fsync = on`."),
            ],
        };
        match self.lacking(|server| server.is_replicated, "has no synchronous standby") {
            None => findings.push(Guaranteed("They survive the promotion of a synchronous standby.")),
            Some(cause) => findings.extend([
                NotGuaranteed(format!("A promoted standby can lack the latest locks and records: {cause}.")),
                Change("If you fail over, set `synchronous_standby_names`, and stop the old primary first."),
            ]),
        }
        findings
    }

    fn on_redis(&mut self) -> Vec<Finding> {
        let mut findings = Vec::new();
        let accepts_eviction = self.option("eviction") == "accept";
        if accepts_eviction {
            findings.extend([
                NotGuaranteed(
                    "With `eviction=accept`, a full server can drop a held lock or a record.".into(),
                ),
                Change("Set `maxmemory-policy noeviction`, and take `eviction=accept` out of the URL."),
            ]);
        }
        if self.option("info") == "off" {
            findings.extend([
                NotGuaranteed("With `info=off`, eviction, replicas and restarts all go unnoticed.".into()),
                Change("Allow `INFO`, and take `info=off` out of the URL."),
            ]);
            return findings;
        }
        if !accepts_eviction {
            findings.push(Guaranteed("Eviction costs no lock and no record under this server's policy."));
        }
        match self.lacking(|server| server.is_durable, "does not sync each write to disk") {
            None => findings.push(Guaranteed("What Redis has stored survives its restart.")),
            Some(cause) => findings.extend([
                NotGuaranteed(format!(
                    "A restart can lose what Redis has stored: {cause}. Running processes then pause grants and \
                     write back what they remember, but what a process left before it ended is gone."
                )),
                Change("Set `appendonly yes` and `appendfsync always`."),
            ]),
        }
        if self.url.scheme == "redlock" {
            findings.push(Guaranteed("Locks are granted while a majority of the servers is up."));
            return findings;
        }
        match (self.lacking(|server| server.is_replicated, "has no replica"), &*self.option("replicas")) {
            (Some(cause), _) => findings.extend([
                NotGuaranteed(format!("Losing the machine loses what Redis has stored: {cause}.")),
                Change(
                    "To survive the loss of a machine, add a replica under Sentinel or Cluster, and `replicas=1` to the URL.",
                ),
            ]),
            (None, "" | "0") => findings.extend([
                NotGuaranteed(
                    "A failover can lose the latest writes, since grants go on without a slow replica."
                        .into(),
                ),
                Change(
                    "Put the count of replicas in the URL, as in `replicas=1`, so that grants stop instead.",
                ),
            ]),
            (None, _) => findings.push(Guaranteed("A write counts only once that many replicas have it.")),
        }
        findings
    }

    fn for_records(&self) -> Vec<Finding> {
        if self.has_database {
            return vec![Guaranteed(
                "A key's writes to the database land once, whatever becomes of the lock store.",
            )];
        }
        let gap = match self.has_records {
            true => "A crash in mid-request leaves that key's outcome unknown, until someone settles it.",
            false => "This store keeps no idempotency records.",
        };
        vec![
            NotGuaranteed(gap.into()),
            Change(
                "Keep records in the handler's transaction with `IdempotencyLayer::transactional`, and check with --db.",
            ),
        ]
    }

    /// Names the servers that lack a property, or do not say.
    fn lacking(&self, property: fn(&ServerInfo) -> Option<bool>, lack: &str) -> Option<String> {
        let causes = self.servers.iter().filter_map(|server| match property(server) {
            Some(true) => None,
            Some(false) => Some(format!("{} {lack}", server.name)),
            None => Some(format!("{} would not tell its settings", server.name)),
        });
        causes.reduce(|all, next| format!("{all}, {next}"))
    }

    fn option(&mut self, name: &'static str) -> String {
        self.url.options.text(name).unwrap_or_default().trim().to_ascii_lowercase()
    }
}
