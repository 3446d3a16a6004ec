//! The memory of each side, as an SVG bar chart.

use kube_bench::job::{Depth, Side, StoreUse};

use crate::{
    results::{Figure, Results, Work},
    tables::{grouped, significant},
};

const WIDTH: usize = 760;
const BARS_START: usize = 210;
const LONGEST_BAR: f64 = 460.0;
const ROW: usize = 26;

struct Bar {
    label: &'static str,
    megabytes: f64,
    is_ours: bool,
}

/// `None` unless the controller and both caches were measured.
pub fn draw(results: &Results) -> Option<String> {
    let groups = [
        (
            "No tuning: a controller that reads its store",
            bars(results, Work::Controller(StoreUse::Get), Side::Unchanged, Side::KubeDefault)?,
        ),
        ("Tuned: whole pods", bars(results, Work::Fill(Depth::Whole), Side::Informer, Side::KubeTuned)?),
        (
            "Tuned: metadata only",
            bars(results, Work::Fill(Depth::Metadata), Side::Informer, Side::KubeTuned)?,
        ),
    ];
    let most = groups.iter().flat_map(|(_, bars)| bars).map(|bar| bar.megabytes).fold(0.0, f64::max);
    let title = format!("Peak memory to cache {} pods (lower is better)", grouped(results.pods));
    let mut y = 32;
    let mut lines = vec![format!(r#"<text x="20" y="{y}" font-size="17" font-weight="bold">{title}</text>"#)];
    for (heading, bars) in &groups {
        y += ROW + 10;
        lines.push(format!(r#"<text x="20" y="{y}" font-weight="bold">{heading}</text>"#));
        for Bar { label, megabytes, is_ours } in bars {
            y += ROW;
            let length = megabytes / most * LONGEST_BAR;
            let (colour, top) = (if *is_ours { "#0969da" } else { "#afb8c1" }, y - 14);
            let (end, value) = (BARS_START as f64 + length + 8.0, significant(*megabytes));
            lines.extend([
                format!(r#"<text x="{}" y="{y}" text-anchor="end">{label}</text>"#, BARS_START - 10),
                format!(
                    r#"<rect x="{BARS_START}" y="{top}" width="{length:.1}" height="18" fill="{colour}"/>"#
                ),
                format!(r#"<text x="{end:.1}" y="{y}">{value} MB</text>"#),
            ]);
        }
    }
    let (height, body) = (y + 24, lines.join("\n"));
    // A background of its own keeps the text readable on a dark page.
    Some(format!(
        r##"<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{height}" viewBox="0 0 {WIDTH} {height}" role="img"
font-family="Helvetica, Arial, 'DejaVu Sans', sans-serif" font-size="14" fill="#1f2328">
<title>{title}</title>
<rect width="{WIDTH}" height="{height}" rx="6" fill="#ffffff"/>
{body}
</svg>
"##
    ))
}

fn bars(results: &Results, work: Work, ours: Side, kube_rs: Side) -> Option<Vec<Bar>> {
    let bar = |label, bytes: f64, is_ours| Bar { label, megabytes: bytes / 1e6, is_ours };
    let of =
        |side: Side, is_ours| Some(bar(side.label(), results.median(work, side, Figure::Memory)?, is_ours));
    let mut bars = vec![of(ours, true)?, of(kube_rs, false)?];
    bars.extend(results.best_go(work, Figure::Memory).map(|bytes| bar("client-go 0.32, best", bytes, false)));
    bars.sort_by(|a, b| a.megabytes.total_cmp(&b.megabytes));
    Some(bars)
}
