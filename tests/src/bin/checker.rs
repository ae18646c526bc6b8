//! A long run of the fault checker. docs/contributing/testing.md describes it.

use std::{num::NonZeroUsize, process::ExitCode, thread::available_parallelism, time::Duration};

use clap::{Parser, Subcommand};
use dlock_tests::checker::{self, Plan, SCENARIOS, Scenario, purchases};
use futures_util::{StreamExt, stream};

/// Breaks real servers and processes, and checks the history against dlock's promises.
#[derive(Parser)]
struct Arguments {
    /// The scenarios to run. All by default.
    #[arg(value_parser = SCENARIOS.map(|scenario| scenario.name))]
    scenarios: Vec<String>,
    /// Decides the faults and the workers' choices. Random by default.
    #[arg(long, global = true)]
    seed: Option<u32>,
    /// How many faults each scenario gets.
    #[arg(long, default_value_t = 100)]
    faults: usize,
    /// How many keys a worker tries at once.
    #[arg(long, default_value_t = 48)]
    basket: u8,
    /// Progress must resume within two of these.
    #[arg(long, global = true, default_value = "1s", value_parser = humantime::parse_duration)]
    lease: Duration,
    /// How many scenarios run at once. Each keeps a core busy, and a starved one fails for lack of progress.
    #[arg(long, default_value_t = available_parallelism().unwrap())]
    jobs: NonZeroUsize,
    #[arg(long, hide = true)]
    worker: Option<String>,
    #[command(subcommand)]
    command: Option<Command>,
}

#[derive(Subcommand)]
enum Command {
    /// Buys from two instances of the order service, which must have been built beside this program.
    Purchases {
        /// The scenarios to run. All by default.
        #[arg(value_parser = purchases::SCENARIOS.map(|scenario| scenario.name))]
        scenarios: Vec<String>,
        /// How many times an instance is killed. There are five purchases or more to each.
        #[arg(long, default_value_t = 200)]
        kills: usize,
    },
    #[command(hide = true)]
    PlantedShop {
        #[arg(allow_hyphen_values = true)]
        arguments: Vec<String>,
    },
}

async fn check_purchases(names: &[String], kills: usize, seed: u32, lease: Duration) -> ExitCode {
    let program = std::env::current_exe().unwrap().with_file_name("order-service-under-test");
    if !program.exists() {
        eprintln!("{} is missing; build it with `cargo build -p dlock-tests --bins`", program.display());
        return ExitCode::FAILURE;
    }
    println!(
        "seed {seed}\n\n| Scenario | Purchases | Kills | Requests broken off | Other faults | Slowest takeover | Violations |\n|---|--:|--:|--:|--:|--:|--:|"
    );
    let mut status = ExitCode::SUCCESS;
    for scenario in purchases::SCENARIOS {
        if !names.is_empty() && !names.iter().any(|name| name == scenario.name) {
            continue;
        }
        let report =
            purchases::run(purchases::Plan::new(&program, scenario, seed.into(), lease, kills)).await;
        let others = report.faults.values().sum::<usize>() - kills;
        let takeover = report.slowest_takeover.div_duration_f64(lease);
        let takeover = if takeover > 0.0 { format!("{takeover:.2} leases") } else { String::new() };
        let (name, violations) = (scenario.name, report.violations.len());
        println!(
            "| {name} | {} | {kills} | {} | {others} | {takeover} | {violations} |",
            report.purchases, report.broken_off
        );
        if violations > 0 {
            eprintln!(
                "FAILED; repeat it with: purchases {name} --seed {seed}\n  {}",
                report.violations.join("\n  ")
            );
            status = ExitCode::FAILURE;
        }
    }
    status
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> ExitCode {
    let arguments = Arguments::parse();
    tracing_subscriber::fmt()
        .with_env_filter(
            tracing_subscriber::EnvFilter::builder()
                .parse_lossy(std::env::var("RUST_LOG").unwrap_or("off".into())),
        )
        .with_writer(std::io::stderr)
        .init();
    if let Some(orders) = arguments.worker {
        checker::work(serde_json::from_str(&orders).unwrap()).await;
        // The runtime would wait for the blocking read of standard input.
        std::process::exit(0);
    }
    let seed = arguments.seed.unwrap_or_else(rand::random);
    match arguments.command {
        Some(Command::Purchases { scenarios, kills }) => {
            return check_purchases(&scenarios, kills, seed, arguments.lease).await;
        }
        Some(Command::PlantedShop { arguments }) => {
            purchases::planted::serve(arguments).await.unwrap();
            return ExitCode::SUCCESS;
        }
        None => {}
    }
    let chosen: Vec<_> = arguments.scenarios.iter().filter_map(|name| Scenario::named(name)).collect();
    let (mut grants, mut faults, mut failures) = (0, 0, 0);
    println!(
        "seed {seed}\n\n| Scenario | Grants | Keyed runs | Faults | Slowest recovery | Violations |\n|---|--:|--:|--:|--:|--:|"
    );
    // A runtime each, so that checking one history does not hold up another scenario's proxies.
    let run = |scenario| {
        let plan = Plan::new(std::env::current_exe().unwrap(), scenario, seed.into(), arguments.lease);
        let plan = Plan { faults: arguments.faults, basket: arguments.basket.into(), ..plan };
        tokio::task::spawn_blocking(move || {
            let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
            (scenario, runtime.block_on(checker::run(plan)))
        })
    };
    let scenarios = if chosen.is_empty() { SCENARIOS.to_vec() } else { chosen };
    let mut runs = stream::iter(scenarios).map(run).buffer_unordered(arguments.jobs.get());
    while let Some(outcome) = runs.next().await {
        let Ok((scenario, report)) = outcome else {
            eprintln!("FAILED with a panic; repeat it with --seed {seed}");
            failures += 1;
            continue;
        };
        let (name, applied) = (scenario.name, report.faults.values().sum::<usize>());
        let recovery = report.slowest_recovery.div_duration_f64(arguments.lease);
        let violations = report.violations.len();
        println!(
            "| {name} | {} | {} | {applied} | {recovery:.2} leases | {violations} |",
            report.grants, report.keyed_runs
        );
        if violations > 0 {
            eprintln!("FAILED; repeat it with: {name} --seed {seed}\n  {}", report.violations.join("\n  "));
            failures += 1;
        }
        (grants, faults) = (grants + report.grants, faults + applied);
    }
    println!("\n{grants} grants, {faults} faults, {failures} scenarios failed");
    ExitCode::from(u8::from(failures > 0))
}
