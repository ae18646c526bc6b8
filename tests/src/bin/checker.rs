//! A long run of the fault checker. docs/testing.md describes it.

use std::{process::ExitCode, time::Duration};

use clap::Parser;
use dlock_tests::checker::{self, Plan, SCENARIOS, Scenario};

/// Breaks real servers and processes, and checks the history against dlock's promises.
#[derive(Parser)]
struct Arguments {
    /// The scenarios to run. All by default.
    #[arg(value_parser = SCENARIOS.map(|scenario| scenario.name))]
    scenarios: Vec<String>,
    /// Decides the faults and the workers' choices. Random by default.
    #[arg(long)]
    seed: Option<u32>,
    /// How many faults each scenario gets.
    #[arg(long, default_value_t = 70)]
    faults: usize,
    /// Progress must resume within two of these.
    #[arg(long, default_value = "1s", value_parser = humantime::parse_duration)]
    lease: Duration,
    #[arg(long, hide = true)]
    worker: Option<String>,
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
    let chosen: Vec<_> = arguments.scenarios.iter().filter_map(|name| Scenario::named(name)).collect();
    let (mut grants, mut faults, mut failures) = (0, 0, 0);
    println!(
        "seed {seed}\n\n| Scenario | Grants | Keyed runs | Faults | Slowest recovery | Violations |\n|---|--:|--:|--:|--:|--:|"
    );
    for scenario in if chosen.is_empty() { SCENARIOS.to_vec() } else { chosen } {
        let plan = Plan::new(std::env::current_exe().unwrap(), scenario, seed.into(), arguments.lease);
        let report = checker::run(Plan { faults: arguments.faults, ..plan }).await;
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
