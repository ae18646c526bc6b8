//! Buyers who retry until they have an answer, and the audit of what they were told.

use std::{
    collections::BTreeMap,
    io,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
    time::Duration,
};

use futures_util::future::join_all;
use rand::{RngExt, rngs::SmallRng};
use tokio::{task::JoinSet, time::sleep};

use crate::{database::Database, service, soon};

const SKUS: usize = 4;
const STOCK: i64 = 1_000_000;
/// How many purchases start together.
pub(super) const FEW: usize = 3;

pub(super) struct Clients {
    ports: [u16; 2],
    started: usize,
    running: JoinSet<(Purchase, [Answer; 2])>,
    answered: Vec<(Purchase, [Answer; 2])>,
    broken_off: Arc<AtomicUsize>,
}

/// Each has a buyer of its own, by whom its orders are found.
#[derive(Debug, Clone, Copy)]
struct Purchase {
    buyer: usize,
    sku: usize,
    quantity: i64,
}

/// The body of a 201, or a reply that no fault explains.
type Answer = Result<String, String>;

impl Purchase {
    async fn until_answered(self, port: u16, broken_off: &AtomicUsize) -> Answer {
        let (buyer, Self { sku, quantity, .. }) = (self.buyer.to_string(), self);
        let body = format!(r#"{{"sku":"{sku}","quantity":{quantity}}}"#);
        loop {
            let headers = [("x-user-id", &*buyer), ("idempotency-key", "key")];
            match service::send(port, "POST /purchases", &headers, &body).await {
                Ok(reply) if reply.status == 201 => return Ok(reply.text),
                Ok(reply) if matches!(reply.status, 409 | 503) || reply.text.contains("problem:lost") => {}
                Ok(reply) => return Err(format!("{reply:?}")),
                Err(error) => {
                    let kind = error.root_cause().downcast_ref().map(io::Error::kind);
                    broken_off
                        .fetch_add(usize::from(kind != Some(io::ErrorKind::ConnectionRefused)), Relaxed);
                }
            }
            sleep(Duration::from_millis(25)).await;
        }
    }
}

impl Clients {
    pub(super) fn new(ports: [u16; 2]) -> Self {
        Self { ports, started: 0, running: JoinSet::new(), answered: Vec::new(), broken_off: Arc::default() }
    }

    pub(super) async fn stock_up(&self, database: &Database) {
        let token = if matches!(database, Database::Sqlite(..)) { ", 0" } else { "" };
        for sku in 0..SKUS {
            database.rows(&format!("INSERT INTO stock VALUES ('{sku}', {STOCK}{token})")).await;
        }
    }

    pub(super) fn started(&self) -> usize {
        self.started
    }

    pub(super) fn broken_off(&self) -> usize {
        self.broken_off.load(Relaxed)
    }

    /// Starts purchases, each on both instances at once, when few enough others are still going on.
    pub(super) async fn start_a_few(&mut self, random: &mut SmallRng) {
        self.until_at_most(FEW).await;
        for _ in 0..FEW {
            let purchase = self.next(random.random_range(0..SKUS), random.random_range(1..=5));
            let mut ports = self.ports;
            ports.rotate_left(random.random_range(0..2));
            let broken_off = self.broken_off.clone();
            self.running.spawn(async move {
                let answers = ports.map(|port| purchase.until_answered(port, &broken_off));
                (purchase, join_all(answers).await.try_into().unwrap())
            });
        }
    }

    /// Buys one of every sku from one instance.
    pub(super) async fn buy_each_sku(&mut self, port: u16) {
        let purchases = Vec::from_iter((0..SKUS).map(|sku| self.next(sku, 1)));
        let answers =
            join_all(purchases.iter().map(|purchase| purchase.until_answered(port, &self.broken_off)));
        let answers = soon("the other instance sells", answers).await;
        self.answered
            .extend(purchases.into_iter().zip(answers.into_iter().map(|answer| [answer.clone(), answer])));
    }

    fn next(&mut self, sku: usize, quantity: i64) -> Purchase {
        self.started += 1;
        Purchase { buyer: self.started, sku, quantity }
    }

    pub(super) async fn until_at_most(&mut self, running: usize) {
        while self.running.len() > running {
            self.answered
                .push(soon("a purchase is answered", self.running.join_next()).await.unwrap().unwrap());
        }
    }

    /// Sends every purchase once more, and lists the broken promises.
    pub(super) async fn audit(&mut self, database: &Database) -> Vec<String> {
        self.until_at_most(0).await;
        let mut replies = Vec::new();
        for (purchase, [one, other]) in &self.answered {
            let again = purchase.until_answered(self.ports[purchase.buyer % 2], &self.broken_off);
            replies.push((purchase, [one.clone(), other.clone(), soon("a retry is answered", again).await]));
        }
        let mut orders = BTreeMap::<_, Vec<_>>::new();
        for row in database.rows(r#"SELECT CAST("user" AS bigint), id FROM orders"#).await {
            orders.entry(row[0] as usize).or_default().push(row[1]);
        }
        let mut found = Vec::new();
        for (Purchase { buyer, sku, quantity }, replies) in replies {
            let ids = orders.remove(buyer).unwrap_or_default();
            let expected =
                |id| Ok(format!(r#"{{"id":{id},"sku":"{sku}","quantity":{quantity},"paid":true}}"#));
            match ids[..] {
                [] => found.push(format!("no order: buyer {buyer} was told {replies:?}")),
                [id] if replies.iter().all(|reply| *reply == expected(id)) => {}
                [id] => {
                    found.push(format!("wrong reply: buyer {buyer} has order {id}, and was told {replies:?}"))
                }
                _ => found.push(format!("second order: buyer {buyer} has {ids:?}")),
            }
        }
        let totals = "SELECT CAST(sku AS bigint), quantity + \
                      (SELECT CAST(coalesce(sum(quantity), 0) AS bigint) FROM orders WHERE orders.sku = stock.sku) FROM stock";
        for total in database.rows(totals).await.iter().filter(|total| total[1] != STOCK) {
            found.push(format!(
                "stock not conserved: {} of sku {} are left or sold, of {STOCK}",
                total[1], total[0]
            ));
        }
        found
    }
}
