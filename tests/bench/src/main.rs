//! dlock against its peers, with default settings, in alternating rounds against one server.

mod crowd;
mod curator;
mod delay;
mod exactly_once;
mod hot_key;
mod http;
mod maintenance;
mod measure;
mod postgres;
mod report;
mod scale;
mod throughput;
mod topologies;
mod zookeeper;

use std::{path::PathBuf, time::Duration};

use clap::{Parser, ValueEnum};
use dlock_tests::redis::Redis;

use crate::{measure::Rounds, report::Report};

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Benchmark {
    Held,
    Topologies,
    Turns,
    Maintenance,
    Many,
    One,
    HotKey,
    Distant,
    Zookeeper,
    Http,
    ExactlyOnce,
    Waiters,
    Crowds,
    Postgres,
    PostgresChurn,
}

/// Prints a table of medians, and writes results.json and wait.svg.
#[derive(Parser)]
struct Arguments {
    /// The benchmarks to run. All by default.
    only: Vec<Benchmark>,
    /// How many times each contestant runs.
    #[arg(long, default_value_t = 5, value_parser = clap::value_parser!(u16).range(1..))]
    rounds: u16,
    /// How long each run is.
    #[arg(long, default_value_t = 2, value_parser = clap::value_parser!(u64).range(1..=60))]
    seconds: u64,
    /// Gives every turn to the contestant with this number, for a profiler. dlock is usually 0.
    #[arg(long)]
    alone: Option<usize>,
    /// Runs `crowds` only on the stores whose names contain this.
    #[arg(long, default_value = "")]
    store: String,
    /// Where the files go.
    #[arg(long, default_value = "target/bench")]
    out: PathBuf,
}

#[tokio::main]
async fn main() {
    let arguments = Arguments::parse();
    let rounds = Rounds {
        count: arguments.rounds.into(),
        length: Duration::from_secs(arguments.seconds),
        alone: arguments.alone,
    };
    std::fs::create_dir_all(&arguments.out).unwrap();
    let mut report = Report::start();
    // `Held` comes first, while the allocator has no freed memory to hide its locks in.
    for benchmark in Benchmark::value_variants() {
        if !arguments.only.is_empty() && !arguments.only.contains(benchmark) {
            continue;
        }
        let redis = Redis::start().await;
        let (url, report) = (&redis.url(), &mut report);
        match benchmark {
            Benchmark::Held => scale::held(report, &redis).await,
            Benchmark::Topologies => topologies::run(report, rounds).await,
            Benchmark::Turns => hot_key::by_turns(report, rounds, &redis).await,
            Benchmark::Maintenance => maintenance::run(report, rounds).await,
            Benchmark::Many => throughput::redis(report, rounds, url, 256, "").await,
            Benchmark::One => throughput::redis(report, rounds, url, 1, "").await,
            Benchmark::HotKey => {
                let waits = hot_key::run(report, rounds, &redis, url, "").await;
                report::plot(&arguments.out.join("wait.svg"), &waits).unwrap();
            }
            Benchmark::Distant => {
                let (url, note) = (&delay::url(&redis), ", +1 ms round trip");
                throughput::redis(report, rounds, url, 256, note).await;
                throughput::redis(report, rounds, url, 1, note).await;
                hot_key::run(report, rounds, &redis, url, note).await;
            }
            Benchmark::Zookeeper => zookeeper::run(report, rounds).await,
            Benchmark::Http => http::run(report, rounds, &redis).await,
            Benchmark::ExactlyOnce => exactly_once::run(report, rounds, &redis).await,
            Benchmark::Postgres => postgres::run(report, rounds).await,
            Benchmark::PostgresChurn => postgres::churn(report, rounds).await,
            Benchmark::Waiters => scale::waiters(report, rounds, &redis).await,
            Benchmark::Crowds => crowd::run(report, &arguments.store).await,
        }
    }
    report.save(&arguments.out.join("results.json"));
}
