//! The simple API: a model as a list of dense tensors, with no client and no lease.

use ps_core::{
    Consistency, Error, GradientUpdate, Pull, Push, Rates, Read, Request, Response, Result, Sgd,
    Step, TableSpec, Tensor, Version, Weights, WorkerId,
};

use crate::server::{ParameterServer, ServerBuilder};

impl ParameterServer {
    /// Starts an async server with one plain SGD table for each tensor, named "0", "1" and so on.
    ///
    /// ```
    /// use ps_coordinator::ParameterServer;
    ///
    /// let server = ParameterServer::new([vec![1.0_f32, 2.0], vec![3.0]])?;
    /// let (_, versions) = server.get_parameters("a")?;
    /// server.update_parameters("a", [vec![1.0_f32, 1.0], vec![2.0]], &versions, 0.5)?;
    ///
    /// let (parameters, _) = server.get_parameters("a")?;
    /// assert_eq!(parameters[0].as_slice::<f32>()?, [0.5, 1.5]);
    /// assert_eq!(server.get_global_step()?, 1);
    /// # Ok::<(), ps_coordinator::Error>(())
    /// ```
    pub fn new(initial_parameters: impl IntoIterator<Item = impl Into<Tensor>>) -> Result<Self> {
        Self::builder().start_with(initial_parameters)
    }

    /// Pulls the current weights of the tensors that the server was started with, and their versions. The result is
    /// consistent: it never shows half of an update.
    pub fn get_parameters(
        &self,
        worker: impl Into<WorkerId>,
    ) -> Result<(Vec<Tensor>, Vec<Version>)> {
        let pulled =
            self.pull_as_guest(worker.into(), (0..self.parameter_count()?).map(Read::dense))?;
        Ok(pulled.into_iter().map(|weights| (weights.values, weights.version)).unzip())
    }

    /// Applies one optimizer step to all of the server's initial tensors, or to none of them, and returns their new
    /// versions.
    ///
    /// `versions` are the table versions that `gradients` were computed from.
    pub fn update_parameters(
        &self,
        worker: impl Into<WorkerId>,
        gradients: impl IntoIterator<Item = impl Into<Tensor>>,
        versions: &[Version],
        learning_rate: f64,
    ) -> Result<Vec<Version>> {
        let (worker, count) = (worker.into(), self.parameter_count()?);
        let gradients: Vec<Tensor> = gradients.into_iter().map(Into::into).collect();
        if (gradients.len(), versions.len()) != (count, count) {
            return Err(Error::invalid(format!(
                "expected {count} gradients and versions, got {} and {}; nothing was applied",
                gradients.len(),
                versions.len()
            )));
        }
        let rates = Rates::default().learning_rate(learning_rate);
        let update = |(table, (gradient, version))| {
            GradientUpdate::new(&worker, table, gradient, Step(0), version).rates(rates)
        };
        let updates = gradients.into_iter().zip(versions).enumerate().map(update);
        self.push_as_guest(&worker, updates.collect())
    }

    /// The global step: how many optimizer steps the server has applied.
    pub fn get_global_step(&self) -> Result<u64> {
        Ok(self.stats()?.version)
    }

    pub(crate) fn pull_as_guest(
        &self,
        worker: WorkerId,
        reads: impl IntoIterator<Item = Read>,
    ) -> Result<Vec<Weights>> {
        let Response::Pulled(pulled) = self.call(worker, Request::Pull(Pull::new(reads)))? else {
            unreachable!("the answer to a pull")
        };
        Ok(pulled.weights)
    }

    pub(crate) fn push_as_guest(
        &self,
        worker: &WorkerId,
        updates: Vec<GradientUpdate>,
    ) -> Result<Vec<Version>> {
        let push = Request::Push(Push::new(Step(0), updates));
        let Response::Pushed(pushed) = self.call(worker.clone(), push)? else {
            unreachable!("the answer to a push")
        };
        Ok(pushed.versions)
    }

    fn parameter_count(&self) -> Result<usize> {
        let reason = "this server has no list of parameters; start it with `new` or `start_with`";
        self.parameters.ok_or_else(|| Error::invalid(reason))
    }
}

impl ServerBuilder {
    /// Like [`ParameterServer::new`], with these settings.
    pub fn start_with(
        self,
        initial_parameters: impl IntoIterator<Item = impl Into<Tensor>>,
    ) -> Result<ParameterServer> {
        if self.consistency.is_some_and(|mode| mode != Consistency::Async) {
            return Err(Error::invalid(
                "the simple API never joins, so it needs an async server; use a Client",
            ));
        }
        let (mut server, mut count) = (self.start()?, 0);
        for tensor in initial_parameters {
            server.create(TableSpec::dense(count, tensor, Sgd::default()))?;
            count += 1;
        }
        server.parameters = Some(count);
        Ok(server)
    }
}
