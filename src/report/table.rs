use unicode_width::UnicodeWidthStr;

/// Rows with their columns lined up. A row of one cell is a note, and takes the whole width.
pub fn render(rows: &[Vec<String>]) -> String {
    let cells = || rows.iter().filter(|row| row.len() > 1);
    let columns = cells().map(Vec::len).max().unwrap_or(0);
    let widths: Vec<_> = (0..columns)
        .map(|column| {
            cells()
                .filter_map(|row| row.get(column))
                .map(|cell| cell.width())
                .max()
                .unwrap_or(0)
        })
        .collect();
    let line = |row: &Vec<String>| {
        let padded = row
            .iter()
            .zip(widths.iter().chain([&0]))
            .map(|(cell, width)| {
                format!("{cell}{}  ", " ".repeat(width.saturating_sub(cell.width())))
            });
        format!("{}\n", padded.collect::<String>().trim_end())
    };
    rows.iter().map(line).collect()
}
