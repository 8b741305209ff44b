//! Writes the `--columns` flags that a refusal offers.

use super::header_row::named;
use super::sample::Sample;
use crate::base::shell_word;
use crate::import::formats::{Columns, Row};

/// The flag that chooses `columns`, by their names in `header` where those can be typed.
pub(super) fn columns_flag(header: Option<&Row>, columns: &[usize]) -> String {
    let by_name = header.and_then(|header| {
        let names: Vec<_> = columns.iter().map(|&column| header.cell(column).to_owned()).collect();
        let text = names.join(",");
        let is_usable = named(header, &names).is_some_and(|found| found == columns)
            && text.parse().ok() == Some(Columns::Names(names))
            && !text.starts_with('-');
        is_usable.then_some(text)
    });
    format!(
        "--columns {}",
        shell_word(&by_name.unwrap_or_else(|| Columns::Numbers(columns.into()).to_string()))
    )
}

impl Sample<'_> {
    /// Flags for the likeliest columns.
    pub(super) fn advice(&self, header: Option<&Row>, columns: Option<[usize; 3]>) -> String {
        let likeliest = columns.map_or_else(|| self.likeliest(header), Vec::from);
        let [head, .., tail] = likeliest[..] else { return String::new() };
        let name = |column: usize| {
            header.map_or(format!("column {}", column + 1), |header| {
                format!("{:?}", header.cell(column))
            })
        };
        let ends_with_score = columns.is_none()
            && self.is_figures(tail)
            && !self.is_figures(head)
            && !self.is_figures(likeliest[1]);
        let pair = format!(
            "\n  If all rows are of one relation, say {}",
            columns_flag(header, &[head, if ends_with_score { likeliest[1] } else { tail }])
        );
        let [_, relation, _] = likeliest[..] else { return format!(".{pair}") };
        let triple = format!(
            "\n  If the head is {}, the relation {} and the tail {}, say {}",
            name(head),
            name(relation),
            name(tail),
            columns_flag(header, &likeliest)
        );
        if ends_with_score || (self.is_figures(relation) && !self.is_figures(head)) {
            format!(".{pair}{triple}")
        } else {
            format!(".{triple}{pair}")
        }
    }

    /// The first three columns, with those of text before those of figures. The one with the fewest names is the relation.
    fn likeliest(&self, header: Option<&Row>) -> Vec<usize> {
        let mut best: Vec<_> =
            (0..header.map_or(self.width(), |header| header.cells.len())).collect();
        best.sort_by_key(|&column| (self.is_figures(column), self.filled(column).next().is_none()));
        best.truncate(3);
        best.sort_unstable();
        let as_relation = |&place: &usize| {
            (self.is_figures(best[place]), self.distinct(best[place]).len(), place != 1)
        };
        if let Some(place) = (0..3).filter(|_| best.len() == 3).min_by_key(as_relation) {
            let relation = best.remove(place);
            best.insert(1, relation);
        }
        best
    }
}
