//! The results as Markdown.

use clap::ValueEnum;
use kube_bench::{
    job::{
        BUNDLES, CLUSTERS, DATABASES, Depth, FLEET_GROUPS, JOINS, LATENCY_WRITES, PODS_PER_CLUSTER, PassWork,
        RECONCILE_WAIT_MS, RECONCILES, SHARDED_CLUSTERS, SLOW_RECONCILES, Side, StoreUse, UNRELATED_OBJECTS,
    },
    operation::{Family, Operation, Size},
};

use crate::{
    admissions::{CALLERS, Route},
    goals,
    results::{Figure, Results, Work},
};

const MB: f64 = 1e6;

/// A heading, a figure, its unit in bytes or seconds, and the quantile to show.
type Column = (&'static str, Figure, f64, f64);

const CACHE_COLUMNS: [Column; 7] = [
    ("Memory, MB", Figure::Memory, MB, 0.5),
    ("Of it code", Figure::Code, MB, 0.5),
    ("CPU, s", Figure::Cpu, 1.0, 0.5),
    ("Wall, s", Figure::Wall, 1.0, 0.5),
    ("Server CPU, s", Figure::ServerCpu, 1.0, 0.5),
    ("Wire, MB", Figure::Wire, MB, 0.5),
    ("One read, µs", Figure::Read, 1e-6, 0.5),
];
const UPDATE_COLUMNS: [Column; 4] = [
    ("CPU, s", Figure::Cpu, 1.0, 0.5),
    ("MB before", Figure::Memory, MB, 0.5),
    ("MB after", Figure::MemoryAfterUpdates, MB, 0.5),
    ("MB after a relist", Figure::MemoryAfterRelist, MB, 0.5),
];
const CLUSTER_COLUMNS: [Column; 2] =
    [("Memory each, KB", Figure::Memory, 1e3, 0.5), ("Connections each", Figure::Connections, 1.0, 0.5)];
const BUILD_COLUMNS: [Column; 2] =
    [("Clean build, s", Figure::Wall, 1.0, 0.5), ("Executable, MB", Figure::Size, MB, 0.5)];
const OPERATOR_COLUMNS: [Column; 4] = [
    ("Writes", Figure::WriteRequests, 1.0, 0.5),
    ("Reads", Figure::ReadRequests, 1.0, 0.5),
    ("CPU, s", Figure::Cpu, 1.0, 0.5),
    ("Memory, MB", Figure::Memory, MB, 0.5),
];
const PLAN_COLUMNS: [Column; 3] = [
    ("CPU, s", Figure::Cpu, 1.0, 0.5),
    ("Wall, s", Figure::Wall, 1.0, 0.5),
    ("Memory, MB", Figure::Memory, MB, 0.5),
];
const ADMISSION_COLUMNS: [Column; 5] = [
    ("Per second", Figure::Rate, 1.0, 0.5),
    ("Median, ms", Figure::Delay, 1e-3, 0.5),
    ("p99, ms", Figure::Delay, 1e-3, 0.99),
    ("CPU each, µs", Figure::Cpu, 1e-6, 0.5),
    ("Memory, MB", Figure::Memory, MB, 0.5),
];
const SHARE_COLUMNS: [Column; 2] = [
    ("Memory of the largest, MB", Figure::Memory, MB, 0.5),
    ("Its connections", Figure::Connections, 1.0, 0.5),
];
const PASS_COLUMNS: [Column; 2] =
    [("CPU for 200, ms", Figure::Cpu, 1e-3, 0.5), ("For 2,000, ms", Figure::CpuOfLarger, 1e-3, 0.5)];
const RESET_COLUMNS: [Column; 4] = [
    ("Requests", Figure::ReadRequests, 1.0, 0.5),
    ("Wire, KB", Figure::Wire, 1e3, 0.5),
    ("Next edit, ms", Figure::Delay, 1e-3, 0.5),
    ("Slowest edit, ms", Figure::LongestDelay, 1e-3, 0.5),
];
const JOIN_COLUMNS: [Column; 1] = [("CPU each, µs", Figure::Cpu, 1e-6, 0.5)];
const LATENCY_COLUMNS: [Column; 2] =
    [("Median, ms", Figure::Delay, 1e-3, 0.5), ("p99, ms", Figure::Delay, 1e-3, 0.99)];

pub fn render(results: &Results) -> String {
    let [pods, large, updates, reconciles, writes] =
        [results.pods, results.large_pods, results.updates, RECONCILES, LATENCY_WRITES].map(grouped);
    let [databases, unrelated] = [DATABASES, UNRELATED_OBJECTS].map(grouped);
    let joins =
        |clusters| (format!("{} clusters join", grouped(clusters)), Work::Joins(clusters), &JOIN_COLUMNS[..]);
    let sections: [(String, Work, &[Column]); _] = [
        (format!("A controller of {pods} pods"), Work::Controller(StoreUse::None), &CACHE_COLUMNS[..4]),
        ("With a `get` in each reconcile".into(), Work::Controller(StoreUse::Get), &CACHE_COLUMNS[..4]),
        ("With `state()` in every 100th".into(), Work::Controller(StoreUse::State), &CACHE_COLUMNS[..4]),
        (format!("Metadata of {pods} pods"), Work::Fill(Depth::Metadata), &CACHE_COLUMNS),
        (format!("{pods} whole pods"), Work::Fill(Depth::Whole), &CACHE_COLUMNS),
        (format!("{pods} custom resources"), Work::Fill(Depth::Custom), &CACHE_COLUMNS),
        (format!("Metadata of {large} pods"), Work::Large(Depth::Metadata), &CACHE_COLUMNS[..4]),
        (format!("{large} whole pods"), Work::Large(Depth::Whole), &CACHE_COLUMNS[..4]),
        (format!("A controller of {large} pods"), Work::LargeController, &CACHE_COLUMNS[..4]),
        (format!("{updates} live updates of whole pods"), Work::WholeUpdates, &UPDATE_COLUMNS[..3]),
        (format!("{updates} live metadata updates"), Work::Updates, &UPDATE_COLUMNS),
        (format!("{reconciles} no-op reconciles"), Work::Reconciles, &CACHE_COLUMNS[2..4]),
        (
            format!("{CLUSTERS} clusters, {} watches each", FLEET_GROUPS.len()),
            Work::Clusters,
            &CLUSTER_COLUMNS,
        ),
        joins(JOINS[0]),
        joins(JOINS[1]),
        (format!("Write to reconcile, {writes} writes"), Work::Latency, &LATENCY_COLUMNS),
        (format!("A reset among {pods} pods"), Work::Reset { has_had_event: true }, &RESET_COLUMNS),
        ("The same, before any event".into(), Work::Reset { has_had_event: false }, &RESET_COLUMNS),
        (format!("{databases} Databases among {unrelated} objects"), Work::Convergence, &OPERATOR_COLUMNS),
        ("One more pass over each".into(), Work::Rest, &OPERATOR_COLUMNS[..3]),
        ("A plan that finds no change".into(), Work::Plan { has_changes: false }, &PLAN_COLUMNS),
        ("A plan after each has got another image".into(), Work::Plan { has_changes: true }, &PLAN_COLUMNS),
        (format!("{BUNDLES} Bundles of 20 objects in 8 kinds"), Work::Installation, &OPERATOR_COLUMNS),
        ("One more pass over each Bundle".into(), Work::BundlesAtRest, &OPERATOR_COLUMNS[..3]),
        ("A pass at rest over children of `apply`".into(), Work::Passes(PassWork::Apply), &PASS_COLUMNS),
        (
            "A pass at rest over children of `create_once`".into(),
            Work::Passes(PassWork::CreateOnce),
            &PASS_COLUMNS,
        ),
        ("A pass of each owner, with a `read_all`".into(), Work::Passes(PassWork::ReadAll), &PASS_COLUMNS),
        (format!("Admissions from {CALLERS} callers"), Work::Admissions(Route::Direct), &ADMISSION_COLUMNS),
        ("Creates through the API server".into(), Work::Admissions(Route::ApiServer), &ADMISSION_COLUMNS),
        (
            format!("{} reconciles that wait {RECONCILE_WAIT_MS} ms", grouped(SLOW_RECONCILES)),
            Work::ShardedObjects,
            &ADMISSION_COLUMNS[..1],
        ),
        (
            format!("{SHARDED_CLUSTERS} clusters of {PODS_PER_CLUSTER} pods"),
            Work::ShardedClusters,
            &SHARE_COLUMNS,
        ),
        ("A program that lists metadata".into(), Work::Build, &BUILD_COLUMNS),
        ("Rebuilding the kube-rs operator".into(), Work::Rebuild, &CACHE_COLUMNS[2..3]),
    ];
    let mut tables: Vec<_> = sections
        .into_iter()
        .filter_map(|(title, work, columns)| figures(results, title, work, columns))
        .collect();
    tables.extend(operations(results, |family| family != Family::Feature));
    tables.extend(operations(results, |family| family == Family::Feature));
    tables.push(ratios(results));
    let cores = std::thread::available_parallelism().map_or(1, usize::from);
    tables.push(format!(
        "kube-apiserver {}, {cores} cores, runs of each side: {}.",
        results.server_version, results.runs
    ));
    tables.join("\n\n")
}

fn figures(results: &Results, title: String, work: Work, columns: &[Column]) -> Option<String> {
    let mut rows = vec![[title].into_iter().chain(columns.iter().map(|column| column.0.into())).collect()];
    for &side in Side::value_variants() {
        let values = columns.iter().map(|&(_, figure, unit, share)| {
            results.quantile(work, side, figure, share).map(|value| significant(value / unit))
        });
        if values.clone().any(|value| value.is_some()) {
            rows.push(
                [side.label().into()].into_iter().chain(values.map(Option::unwrap_or_default)).collect(),
            );
        }
    }
    if rows.len() == 1 {
        return None;
    }
    if !results.has_go && matches!(work, Work::Fill(Depth::Metadata | Depth::Whole)) {
        rows.push(vec!["client-go: not run, Go is not installed".into()]);
    }
    Some(table(&rows))
}

/// A row for each operation of the chosen families. Columns that no side has filled are left out.
fn operations(results: &Results, is_chosen: impl Fn(Family) -> bool) -> Option<String> {
    let chosen = Operation::value_variants().iter().filter(|operation| is_chosen(operation.family()));
    let is_measured =
        |&&it: &&_| results.median(Work::Timed(it, Size::Small), Side::Unchanged, Figure::Cpu).is_some();
    let chosen = Vec::from_iter(chosen.filter(is_measured).copied());
    let column = |heading: String, cell: &dyn Fn(Operation) -> Option<String>| {
        let cells = Vec::from_iter(chosen.iter().map(|operation| cell(*operation)));
        let has_any = cells.iter().any(Option::is_some);
        has_any.then(|| {
            Vec::from_iter([heading].into_iter().chain(cells.into_iter().map(Option::unwrap_or_default)))
        })
    };
    let mut columns = vec![column("Each".into(), &|operation| Some(operation.label().into()))?];
    for (size, heading, unit) in
        [(Size::Small, "Small: CPU, µs", 1e-6), (Size::Large, "Large: CPU, ms", 1e-3)]
    {
        let of = |operation, side, figure| results.median(Work::Timed(operation, size), side, figure);
        let ratio = |operation, side, figure| {
            Some(format!("{:.2}", of(operation, side, figure)? / of(operation, Side::KubeDefault, figure)?))
        };
        columns.extend(column(heading.into(), &|it| {
            Some(significant(of(it, Side::Unchanged, Figure::Cpu)? / unit))
        }));
        columns.extend(column("CPU ratio".into(), &|it| ratio(it, Side::Unchanged, Figure::Cpu)));
        columns.extend(column("The floor's".into(), &|it| ratio(it, Side::Hyper, Figure::Cpu)));
        columns.extend(column("Wall ratio".into(), &|it| ratio(it, Side::Unchanged, Figure::Wall)));
    }
    let row = |number: usize| Vec::from_iter(columns.iter().map(|column| column[number].clone()));
    Some(table(&Vec::from_iter((0..=chosen.len()).map(row))))
}

fn ratios(results: &Results) -> String {
    let heading = ["Work", "Figure", "Measured", "Goal", "Met"].map(String::from).to_vec();
    let rows = goals::all(results).into_iter().map(|goal| {
        let verdict = goal.ratio.map_or("not run", |ratio| if ratio <= goal.limit { "yes" } else { "no" });
        let measured = goal.ratio.map(|ratio| format!("{ratio:.3}")).unwrap_or_default();
        let limit = format!("≤ {}", (goal.limit * 1e3).round() / 1e3);
        vec![goal.work.into(), goal.what.into(), measured, limit, verdict.into()]
    });
    table(&[heading].into_iter().chain(rows).collect::<Vec<_>>())
}

/// The first row is the heading.
fn table(rows: &[Vec<String>]) -> String {
    let width = |column| {
        rows.iter().filter_map(|row| row.get(column)).map(|cell: &String| cell.chars().count()).max()
    };
    let widths: Vec<usize> = (0..).map_while(width).collect();
    let line = |row: &Vec<String>| {
        let cell = |(column, width)| format!("{:width$}", row.get(column).map_or("", String::as_str));
        format!("| {} |", widths.iter().copied().enumerate().map(cell).collect::<Vec<_>>().join(" | "))
    };
    let mut lines: Vec<_> = rows.iter().map(line).collect();
    lines.insert(1, line(&widths.iter().map(|width| "-".repeat(*width)).collect()));
    lines.join("\n")
}

/// About three digits.
pub fn significant(value: f64) -> String {
    let decimals = [100.0, 10.0, 1.0].into_iter().take_while(|bound| 0.0 < value && value < *bound).count();
    format!("{value:.decimals$}")
}

pub fn grouped(number: usize) -> String {
    if number < 1000 {
        number.to_string()
    } else {
        format!("{},{:03}", grouped(number / 1000), number % 1000)
    }
}
