//! Rounds, medians and the server's own counters.

use std::{
    sync::atomic::{AtomicU64, Ordering::Relaxed},
    time::Duration,
};

use dlock_tests::redis::Redis;

#[derive(Clone, Copy)]
pub struct Rounds {
    pub count: usize,
    pub length: Duration,
    pub alone: Option<usize>,
}

impl Rounds {
    /// The same time in twenty times as many turns, for work that needs no run-up. A virtual
    /// machine's speed changes from one second to the next.
    pub fn finer(self) -> Self {
        Self { count: self.count * 20, length: self.length / 20, ..self }
    }

    /// Each contestant's results. They take turns, so that drift in the machine hits all alike.
    pub async fn alternate<T, const N: usize>(self, mut run: impl AsyncFnMut(usize) -> T) -> [Vec<T>; N] {
        let mut results = std::array::from_fn(|_| Vec::new());
        for round in 0..self.count {
            for contestant in (0..N).map(|turn| (round + turn) % N) {
                results[contestant].push(run(self.alone.unwrap_or(contestant)).await);
            }
        }
        results
    }
}

pub fn median(values: impl IntoIterator<Item = f64>) -> f64 {
    let mut values: Vec<_> = values.into_iter().collect();
    values.sort_by(f64::total_cmp);
    quantile(&values, 0.5)
}

pub fn quantile(sorted: &[f64], share: f64) -> f64 {
    sorted[((sorted.len() - 1) as f64 * share).round() as usize]
}

pub fn new_number() -> u64 {
    static NEXT: AtomicU64 = AtomicU64::new(0);
    NEXT.fetch_add(1, Relaxed)
}

pub fn new_key() -> String {
    format!("order:{}", new_number())
}

/// The count of commands includes those inside scripts.
pub async fn counter(redis: &Redis, field: &str) -> f64 {
    redis.info(field).await.parse().unwrap()
}

/// A line of the kernel's account of this process, in bytes.
pub fn memory(field: &str) -> f64 {
    let status = std::fs::read_to_string("/proc/self/status").unwrap();
    let line = status.lines().find_map(|line| line.strip_prefix(field)).unwrap();
    line.trim_matches(|c: char| !c.is_ascii_digit()).parse::<f64>().unwrap() * 1024.0
}
