//! The server's clock, which does not advance while the process is frozen.
//!
//! A server that was suspended, swapped out or migrated could not receive heartbeats meanwhile, so that time must not
//! count against a lease or a deadline. Every thread that waits on this clock reads it once a tick, so a much longer
//! gap between two readings means a freeze, and is capped.

use std::time::{Duration, Instant};

use parking_lot::Mutex;

const LONGEST_TICK: Duration = Duration::from_millis(250);
/// A gap between readings counts as at most this many ticks.
const TICKS_A_GAP: u32 = 4;

#[derive(Debug)]
pub(crate) struct Clock {
    tick: Duration,
    /// The instant of the last reading, and the clock's time at that reading.
    reading: Mutex<(Instant, Duration)>,
}

impl Clock {
    /// Creates a clock on which a freeze of any length counts as at most a quarter of `shortest_wait`.
    pub(crate) fn new(shortest_wait: Duration) -> Self {
        Self {
            tick: LONGEST_TICK.min(shortest_wait / 4 / TICKS_A_GAP),
            reading: (Instant::now(), Duration::ZERO).into(),
        }
    }

    /// How long the process has been running since the clock was created.
    pub(crate) fn now(&self) -> Duration {
        let mut reading = self.reading.lock();
        self.advance(&mut reading, Instant::now())
    }

    /// How long a thread that waits for `deadline` may sleep before it must read the clock again.
    pub(crate) fn nap(&self, deadline: Duration) -> Duration {
        deadline.saturating_sub(self.now()).min(self.tick)
    }

    fn advance(&self, (last, time): &mut (Instant, Duration), now: Instant) -> Duration {
        *time += (now - std::mem::replace(last, now)).min(TICKS_A_GAP * self.tick);
        *time
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_freeze_counts_as_at_most_a_quarter_of_a_lease() {
        let (clock, start) = (Clock::new(Duration::from_secs(2)), Instant::now());
        let mut reading = (start, Duration::ZERO);
        let mut at =
            |millis| clock.advance(&mut reading, start + Duration::from_millis(millis)).as_millis();
        assert_eq!([at(100), at(200), at(15_200), at(15_300)], [100, 200, 700, 800]);
    }
}
