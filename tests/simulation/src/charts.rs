//! The bar charts of the benchmarks, as SVG.

const LABELS: usize = 260;
const PANEL: usize = 360;
const LONGEST_BAR: f64 = 280.0;
const ROW: usize = 24;

/// One measure of each row.
pub struct Panel<'a> {
    /// What it measures.
    pub title: &'a str,
    /// What follows each number.
    pub unit: &'a str,
    /// One for each label. Bars start at zero.
    pub values: Vec<f64>,
}

/// Panels side by side, which share their labels.
pub fn bar_chart(labels: &[String], panels: &[Panel]) -> String {
    let (width, height, top) = (LABELS + panels.len() * PANEL, 44 + labels.len() * ROW, |row| 34 + row * ROW);
    let mut lines = vec![
        format!(
            r#"<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}" font-family="sans-serif" font-size="13">"#
        ),
        r#"<rect width="100%" height="100%" fill="white"/>"#.to_owned(),
    ];
    for (row, label) in labels.iter().enumerate() {
        lines.push(format!(
            r#"<text x="{}" y="{}" text-anchor="end">{label}</text>"#,
            LABELS - 10,
            top(row) + 14
        ));
    }
    for (column, Panel { title, unit, values }) in panels.iter().enumerate() {
        let (left, most) = (LABELS + column * PANEL, values.iter().copied().fold(f64::EPSILON, f64::max));
        lines.push(format!(r#"<text x="{left}" y="20" font-weight="bold">{title}</text>"#));
        for (row, value) in values.iter().enumerate() {
            let (top, length) = (top(row), value / most * LONGEST_BAR);
            let (end, base) = (left as f64 + length + 6.0, top + 14);
            lines.push(format!(
                r##"<rect x="{left}" y="{top}" width="{length:.1}" height="18" fill="#3b6ea5"/><text x="{end:.1}" y="{base}">{value:.1}{unit}</text>"##
            ));
        }
    }
    lines.join("\n") + "\n</svg>\n"
}
