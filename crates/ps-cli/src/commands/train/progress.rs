//! Shows training progress: a line per epoch, plus a progress bar on a terminal.

use std::sync::Arc;
use std::time::{Duration, Instant};

use indicatif::{HumanDuration, ProgressBar, ProgressStyle};
use ps_kge::Event;

use crate::output::{grouped, rounded};
use crate::signals::Host;

/// Without a terminal, how often to print a progress line during a long epoch.
const PLAIN_INTERVAL: Duration = Duration::from_secs(15);

#[derive(Debug)]
pub(crate) struct Progress {
    host: Arc<Host>,
    bar: ProgressBar,
    epoch_examples: usize,
    fixed_epochs: Option<u64>,
    /// The number of finished epochs, summed over all regularization trials.
    epochs_done: u64,
    /// The current epoch within the current trial, counted from 1.
    epoch: u64,
    tally: Tally,
    /// A short epoch may be validated before any of its steps is reported. Its line is then held here until the next
    /// event.
    ended: Option<Ended>,
    last_line: Instant,
}

/// A finished epoch whose line has not been printed yet.
#[derive(Debug)]
struct Ended {
    label: String,
    tally: Tally,
    score: Option<String>,
}

/// Running totals for one epoch.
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

    fn add(&mut self, examples: usize, loss: f64) {
        self.examples += examples;
        self.loss += loss * examples as f64;
        self.last_step = Instant::now();
    }

    fn loss_and_rate(&self) -> String {
        let loss = self.loss / self.examples as f64;
        format!("loss {loss:.4}  {} triples/s", grouped(self.examples_per_second() as usize / 2))
    }

    fn examples_per_second(&self) -> f64 {
        self.examples as f64 / (self.last_step - self.start).as_secs_f64().max(1e-6)
    }
}

impl Progress {
    pub(crate) fn new(triples: usize, fixed_epochs: Option<u64>, host: Arc<Host>) -> Self {
        let style = ProgressStyle::with_template("{prefix} {bar:16.cyan/dim} {wide_msg}")
            .expect("a valid template");
        let bar = if host.is_console() {
            ProgressBar::new(2 * triples as u64)
        } else {
            ProgressBar::hidden()
        };
        Self {
            host,
            bar: bar.with_style(style.progress_chars("━╸─")),
            epoch_examples: 2 * triples,
            fixed_epochs,
            epochs_done: 0,
            epoch: 1,
            tally: Tally::new(),
            ended: None,
            last_line: Instant::now(),
        }
    }

    pub(crate) fn show(&mut self, event: Event) {
        if let (Some(ended), Event::Step { epochs_before, examples, loss, .. }) =
            (&mut self.ended, event)
            && epochs_before + 1 == self.epochs_done
        {
            ended.tally.add(examples, loss);
        }
        self.show_ended();
        match event {
            Event::Streaming { for_lack_of_room, .. } => self.line(&format!(
                "note: {}, so each batch's rows go to the GPU and back, which is slower",
                if for_lack_of_room {
                    "the tables do not fit the GPU, or --max-gpu-table-mib"
                } else {
                    "the tables are shared, through --server or by sync --workers"
                }
            )),
            Event::Start => self.tally = Tally::new(),
            Event::Resume { epochs_before, epoch, .. } => {
                if self.tally.examples > 0 {
                    self.line(&format!("{}  {}", self.epoch_label(), self.tally.loss_and_rate()));
                }
                (self.epochs_done, self.epoch, self.tally) = (epochs_before, epoch, Tally::new());
            }
            Event::Step { epochs_before, examples, loss, .. }
                if epochs_before == self.epochs_done =>
            {
                self.tally.add(examples, loss);
                self.show_step();
            }
            Event::Epoch { epoch, valid_mrr, is_best, .. } => {
                let (label, mark) = (self.epoch_label(), if is_best { " *" } else { "" });
                let tally = std::mem::replace(&mut self.tally, Tally::new());
                let is_reported = tally.examples > 0;
                let score = valid_mrr.map(|mrr| format!("valid MRR {mrr:.4}{mark}"));
                self.ended = Some(Ended { label, tally, score });
                if is_reported {
                    self.show_ended();
                }
                (self.epochs_done, self.epoch) = (self.epochs_done + 1, epoch + 1);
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
        let status =
            format!("{}  {:#} left{scope}", self.tally.loss_and_rate(), HumanDuration(left));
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

    fn show_ended(&mut self) {
        let Some(Ended { label, tally, score }) = self.ended.take() else { return };
        let loss = (tally.examples > 0).then(|| tally.loss_and_rate());
        let parts: Vec<_> = [Some(label), loss, score].into_iter().flatten().collect();
        self.line(&parts.join("  "));
    }

    fn line(&mut self, line: &str) {
        self.bar.suspend(|| self.host.note(line));
        self.last_line = Instant::now();
    }
}

impl Drop for Progress {
    fn drop(&mut self) {
        self.show_ended();
        self.bar.finish_and_clear();
    }
}
