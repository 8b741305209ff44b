//! Shows how training is going: a bar on a terminal, and plain lines anywhere.

use std::fmt::Write;
use std::time::{Duration, Instant};

use indicatif::{HumanDuration, ProgressBar, ProgressStyle};
use ps_kge::Event;

use crate::console::{grouped, note, rounded};

/// Without a terminal, a long epoch gets a line this often.
const PLAIN_INTERVAL: Duration = Duration::from_secs(15);

#[derive(Debug)]
pub(crate) struct Progress {
    bar: ProgressBar,
    epoch_examples: usize,
    fixed_epochs: Option<u64>,
    /// Over all trials.
    epochs_done: u64,
    /// In the current trial, counted from 1.
    epoch: u64,
    tally: Tally,
    last_line: Instant,
}

/// The current epoch so far.
#[derive(Debug)]
struct Tally {
    start: Instant,
    last_step: Instant,
    examples: usize,
    loss: f64,
}

impl Tally {
    fn new() -> Self {
        Self { start: Instant::now(), last_step: Instant::now(), examples: 0, loss: 0.0 }
    }

    fn examples_per_second(&self) -> f64 {
        self.examples as f64 / (self.last_step - self.start).as_secs_f64().max(1e-6)
    }
}

impl Progress {
    pub(crate) fn new(triples: usize, fixed_epochs: Option<u64>) -> Self {
        let style = ProgressStyle::with_template("{prefix} {bar:16.cyan/dim} {wide_msg}")
            .expect("a valid template");
        Self {
            bar: ProgressBar::new(2 * triples as u64).with_style(style.progress_chars("━╸─")),
            epoch_examples: 2 * triples,
            fixed_epochs,
            epochs_done: 0,
            epoch: 1,
            tally: Tally::new(),
            last_line: Instant::now(),
        }
    }

    pub(crate) fn show(&mut self, event: Event) {
        match event {
            Event::Start => self.tally = Tally::new(),
            Event::Resume { epochs_before, epoch, .. } => {
                if self.tally.examples > 0 {
                    self.line(&format!("{}  {}", self.epoch_label(), self.loss_and_rate()));
                }
                (self.epochs_done, self.epoch, self.tally) = (epochs_before, epoch, Tally::new());
            }
            Event::Step { epochs_before, examples, loss, .. }
                if epochs_before == self.epochs_done =>
            {
                self.tally.examples += examples;
                self.tally.loss += loss * examples as f64;
                self.tally.last_step = Instant::now();
                self.show_step();
            }
            Event::Epoch { epoch, valid_mrr, is_best, .. } => {
                let mut line = self.epoch_label();
                // In sync mode, an epoch of one step may end before that step is reported.
                if self.tally.examples > 0 {
                    let _ = write!(line, "  {}", self.loss_and_rate());
                }
                if let Some(mrr) = valid_mrr {
                    let _ = write!(line, "  valid MRR {mrr:.4}{}", if is_best { " *" } else { "" });
                }
                self.line(&line);
                (self.epochs_done, self.epoch, self.tally) =
                    (self.epochs_done + 1, epoch + 1, Tally::new());
            }
            Event::Restart { regularization, .. } => {
                self.line(&format!(
                    "starting again with regularization {}",
                    rounded(regularization)
                ));
                self.epoch = 1;
            }
            _ => {}
        }
    }

    fn show_step(&mut self) {
        let (later_epochs, scope) = match self.fixed_epochs {
            Some(epochs) => (epochs.saturating_sub(self.epoch), ""),
            None => (0, " in epoch"),
        };
        let examples_left =
            (later_epochs as f64 + 1.0) * self.epoch_examples as f64 - self.tally.examples as f64;
        let left = Duration::try_from_secs_f64(examples_left / self.tally.examples_per_second())
            .unwrap_or_default();
        let status = format!("{}  {:#} left{scope}", self.loss_and_rate(), HumanDuration(left));
        if !self.bar.is_hidden() {
            self.bar.set_prefix(self.epoch_label());
            self.bar.set_position(self.tally.examples as u64);
            self.bar.set_message(status);
        } else if self.last_line.elapsed() >= PLAIN_INTERVAL {
            self.line(&format!(
                "{}  {}%  {status}",
                self.epoch_label(),
                100 * self.tally.examples / self.epoch_examples
            ));
        }
    }

    fn epoch_label(&self) -> String {
        let total = self.fixed_epochs.map(|epochs| format!("/{epochs}"));
        format!("epoch {:>2}{}", self.epoch, total.unwrap_or_default())
    }

    fn loss_and_rate(&self) -> String {
        let loss = self.tally.loss / self.tally.examples as f64;
        format!(
            "loss {loss:.4}  {} triples/s",
            grouped(self.tally.examples_per_second() as usize / 2)
        )
    }

    fn line(&mut self, line: &str) {
        self.bar.suspend(|| note!("{line}"));
        self.last_line = Instant::now();
    }
}

impl Drop for Progress {
    fn drop(&mut self) {
        self.bar.finish_and_clear();
    }
}
