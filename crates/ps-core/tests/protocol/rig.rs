//! A whole server on one thread, with a clock that the test moves.

use std::collections::BTreeMap;
use std::time::Duration;

use ps_core::advanced::{Action, Config, CpuBackend, Sequencer, Waiter};
use ps_core::*;

pub(crate) const TIMEOUT: Duration = Duration::from_mins(1);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Receipt(u64);

impl Waiter for Receipt {}

pub(crate) struct Rig {
    pub(crate) sequencer: Sequencer<Receipt>,
    shards: Vec<CpuBackend>,
    now: Duration,
    sent: u64,
    answers: BTreeMap<Receipt, Result<Response>>,
}

/// The client called `name`, in its first life.
pub(crate) fn member(name: &str) -> Caller {
    Caller::member(name, ClientId(seed::derive_named(0, name)))
}

/// Push number `sequence` of `name`: `gradient` for table "w", from the weights of `step`.
pub(crate) fn push(name: &str, sequence: u64, step: u64, gradient: f32) -> Push {
    let update = GradientUpdate::new(name, "w", vec![gradient], Step(step), Version::new(step));
    let mut push = Push::new(Step(step), [update]);
    push.id = Some(PushId { sequence, answered_below: 0 });
    push
}

/// A guest's update from the first version of `table`.
pub(crate) fn update(table: &str, gradients: impl Into<Gradients>) -> GradientUpdate {
    GradientUpdate::new("guest", table, gradients, Step(0), Version::new(0))
}

impl Rig {
    /// A server whose table "w" is one weight that starts at 0, and that falls by each gradient.
    pub(crate) fn new(consistency: Consistency, members: &[&str]) -> Self {
        Self::with_limits(consistency, Limits::default(), members)
    }

    pub(crate) fn with_limits(consistency: Consistency, limits: Limits, members: &[&str]) -> Self {
        Self::with(members, |config| (config.consistency, config.limits) = (consistency, limits))
    }

    /// Unless `adjust` shortens the lease, no test lasts long enough for an eviction.
    pub(crate) fn with(members: &[&str], adjust: impl FnOnce(&mut Config)) -> Self {
        let mut config = Config::new(Epoch(7), 3);
        config.settings.lease = Duration::from_hours(1);
        adjust(&mut config);
        let mut rig = Self {
            sequencer: Sequencer::new(config).unwrap(),
            shards: (0..config.shards)
                .map(|shard| CpuBackend::new(shard, SimdLevel::best(), 0))
                .collect(),
            now: Duration::ZERO,
            sent: 0,
            answers: BTreeMap::new(),
        };
        rig.guest(Request::CreateTable(TableSpec::dense("w", vec![0.0_f32], Sgd::new(1.0))))
            .unwrap();
        for name in members {
            rig.join(name);
        }
        rig
    }

    pub(crate) fn send_as(&mut self, caller: Caller, request: Request) -> Receipt {
        self.sent += 1;
        let receipt = Receipt(self.sent);
        match self.sequencer.validator().validate(Call::new(caller, request, TIMEOUT), self.now) {
            Ok(valid) => self.sequencer.handle_request(self.now, valid, receipt),
            Err(error) => drop(self.answers.insert(receipt, Err(error))),
        }
        self.act();
        receipt
    }

    pub(crate) fn send(&mut self, name: &str, request: Request) -> Receipt {
        self.send_as(member(name), request)
    }

    /// A request that must be answered at once.
    pub(crate) fn call_as(&mut self, caller: Caller, request: Request) -> Result<Response> {
        let receipt = self.send_as(caller, request);
        self.take(receipt)
    }

    pub(crate) fn call(&mut self, name: &str, request: Request) -> Result<Response> {
        self.call_as(member(name), request)
    }

    pub(crate) fn guest(&mut self, request: Request) -> Result<Response> {
        self.call_as(Caller::guest("guest"), request)
    }

    pub(crate) fn create(&mut self, table: TableSpec) {
        self.guest(Request::CreateTable(table)).unwrap();
    }

    pub(crate) fn push_as_guest(
        &mut self,
        updates: impl IntoIterator<Item = GradientUpdate>,
    ) -> Result<Response> {
        self.guest(Request::Push(Push::new(Step(0), updates)))
    }

    pub(crate) fn is_held(&self, receipt: Receipt) -> bool {
        !self.answers.contains_key(&receipt)
    }

    pub(crate) fn take(&mut self, receipt: Receipt) -> Result<Response> {
        self.answers.remove(&receipt).expect("the request is still held")
    }

    pub(crate) fn pass(&mut self, time: Duration) {
        let end = self.now + time;
        while let Some(deadline) =
            self.sequencer.poll_deadline().filter(|deadline| *deadline <= end)
        {
            self.now = self.now.max(deadline);
            self.sequencer.handle_timeout(self.now);
            self.act();
        }
        self.now = end;
    }

    pub(crate) fn join(&mut self, name: &str) -> Step {
        let Ok(Response::Joined(joined)) = self.call(name, Request::Join { next_sequence: 0 })
        else {
            panic!("cannot join")
        };
        joined.step
    }

    pub(crate) fn read(&mut self, read: Read) -> Result<Weights> {
        let Response::Pulled(mut pulled) = self.guest(Request::Pull(Pull::new([read])))? else {
            unreachable!()
        };
        Ok(pulled.weights.remove(0))
    }

    pub(crate) fn values(&mut self, read: Read) -> Vec<f32> {
        self.read(read).unwrap().values.into_vec().unwrap()
    }

    /// The value and the version of "w".
    pub(crate) fn weight(&mut self) -> (f32, u64) {
        let weights = self.read(Read::dense("w")).unwrap();
        (weights.values.as_slice().unwrap()[0], weights.version.count())
    }

    pub(crate) fn stats(&mut self) -> ParameterServerStats {
        let Ok(Response::Stats(stats)) = self.guest(Request::Stats) else { unreachable!() };
        *stats
    }

    fn act(&mut self) {
        while let Some(action) = self.sequencer.poll_action() {
            let answers = match action {
                Action::Reply(receipt, result) => vec![(receipt, result)],
                Action::Run(mut order) => {
                    order.merge(&OneThread);
                    order.run_on(self.shards.iter_mut().map(|shard| shard as _)).unwrap();
                    order.finish().collect()
                }
            };
            for (receipt, result) in answers {
                assert!(self.answers.insert(receipt, result).is_none(), "answered twice");
            }
        }
    }
}
