//! The server with its service and its disk, which can freeze, crash and restart.

use std::any::Any;
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::path::Path;
use std::sync::{Arc, RwLock};

use ps_coordinator::storage::{Disk, DiskFile};
use ps_coordinator::{ParameterServer, Storage};
use ps_net::Service;
use ps_worker::{Client, Pull};

use crate::Dice;
use crate::link::Link;
use crate::memory_disk::MemoryDisk;
use crate::model::Model;

pub(crate) struct Host<'a> {
    model: &'a Model,
    link: &'a Link,
    disk: Freezable<MemoryDisk>,
    running: Option<(Service, Arc<ParameterServer>)>,
}

impl<'a> Host<'a> {
    pub(crate) fn start(model: &'a Model, link: &'a Link) -> Self {
        let mut host = Self {
            model,
            link,
            disk: Freezable(MemoryDisk::default(), Arc::default()),
            running: None,
        };
        host.boot(2);
        let guest = host.guest();
        model.create(&guest);
        guest.checkpoint().unwrap();
        host
    }

    /// The power fails, and the disk keeps only some of what was not synced.
    pub(crate) fn crash(&mut self, dice: &mut Dice) {
        self.link.unplug();
        self.disk.0 = self.disk.0.after_power_cut(dice.below(3));
        self.restart(dice);
    }

    /// It comes back with any number of shards.
    pub(crate) fn restart(&mut self, dice: &mut Dice) {
        self.link.lead_to(None);
        let (service, server) = self.running.take().unwrap();
        drop(service);
        // This disk has no lock to keep two servers apart. A busy machine may take long over a service's last tasks.
        while Arc::strong_count(&server) > 1 {
            std::thread::yield_now();
        }
        drop(server);
        self.boot(dice.pick(&[1, 2, 3]));
    }

    /// No write to the disk finishes during `wait`.
    pub(crate) fn frozen(&self, wait: impl FnOnce()) {
        let _frozen = self.disk.1.write().unwrap();
        wait();
    }

    /// Compares what the server holds in the end with what its clients were told.
    pub(crate) fn check(&self) {
        let expected = self.model.expectation(None);
        self.model.check(
            &expected,
            &self.guest().start_pull(Pull::new(Model::reads())).wait().unwrap().weights,
        );
    }

    fn boot(&mut self, shards: usize) {
        let storage = Storage::new("/store").disk(Arc::new(self.disk.clone()));
        let storage = if self.model.has_default_storage { storage } else { storage.journal(false) };
        let builder = ParameterServer::builder().shards(shards).consistency(self.model.consistency);
        let server = Arc::new(builder.storage(storage).start().unwrap());
        let service = Service::builder(server.clone()).share_memory_through_proxies();
        let service = service.listen("127.0.0.1:0").unwrap();
        self.link.lead_to(Some(service.address()));
        self.running = Some((service, server));
    }

    fn guest(&self) -> Client {
        Client::builder(self.running.as_ref().unwrap().1.clone()).guest("host").unwrap()
    }
}

/// A disk or a file whose syncs wait for a lock.
#[derive(Clone, Debug)]
struct Freezable<T>(T, Arc<RwLock<()>>);

impl Disk for Freezable<MemoryDisk> {
    fn create(&self, path: &Path) -> io::Result<Box<dyn DiskFile>> {
        Ok(Box::new(Freezable(self.0.create(path)?, self.1.clone())))
    }

    fn open(&self, path: &Path, writes: bool) -> io::Result<Box<dyn DiskFile>> {
        self.0.open(path, writes)
    }

    fn create_folder(&self, path: &Path) -> io::Result<()> {
        self.0.create_folder(path)
    }

    fn list(&self, path: &Path) -> io::Result<Vec<String>> {
        self.0.list(path)
    }

    fn rename(&self, from: &Path, to: &Path) -> io::Result<()> {
        self.0.rename(from, to)
    }

    fn remove(&self, path: &Path) -> io::Result<()> {
        self.0.remove(path)
    }

    fn sync_folder(&self, path: &Path) -> io::Result<()> {
        self.0.sync_folder(path)
    }

    fn lock(&self, path: &Path) -> io::Result<Box<dyn Any + Send + Sync>> {
        self.0.lock(path)
    }
}

impl DiskFile for Freezable<Box<dyn DiskFile>> {
    fn sync(&mut self) -> io::Result<()> {
        drop(self.1.read());
        self.0.sync()
    }

    fn truncate(&mut self, len: u64) -> io::Result<()> {
        self.0.truncate(len)
    }
}

impl<T: Read> Read for Freezable<T> {
    fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
        self.0.read(out)
    }
}

impl<T: Write> Write for Freezable<T> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.0.flush()
    }
}

impl<T: Seek> Seek for Freezable<T> {
    fn seek(&mut self, to: SeekFrom) -> io::Result<u64> {
        self.0.seek(to)
    }
}
