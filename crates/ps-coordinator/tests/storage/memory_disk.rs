//! A file system in memory, which can fail any operation and forget what was not synced.

use std::any::Any;
use std::collections::BTreeMap;
use std::io::{self, ErrorKind, Read, Seek, SeekFrom, Write};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard};

use ps_coordinator::seed;
use ps_coordinator::storage::{Disk, DiskFile};

/// What has been done, and what of it is sure to outlast a power cut.
#[derive(Clone, Debug, Default)]
struct Durable<T> {
    now: T,
    synced: T,
}

type Names = BTreeMap<String, usize>;

#[derive(Clone, Debug)]
enum Node {
    File(Durable<Vec<u8>>),
    Folder(Durable<Names>),
}

/// What happens from one numbered operation on.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Trouble {
    /// It and all later ones fail.
    PowerCut,
    /// All that need room fail, and a write leaves half of its bytes.
    Full,
    /// Only that one fails.
    Once,
}

#[derive(Debug)]
struct State {
    /// The first is the root.
    nodes: Vec<Node>,
    operations: u64,
    trouble: Option<(u64, Trouble)>,
}

#[derive(Clone, Debug)]
pub(crate) struct MemoryDisk(Arc<Mutex<State>>);

impl Default for MemoryDisk {
    fn default() -> Self {
        Self::with(vec![Node::Folder(Durable::default())])
    }
}

impl MemoryDisk {
    fn with(nodes: Vec<Node>) -> Self {
        Self(Arc::new(Mutex::new(State { nodes, operations: 0, trouble: None })))
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.0.lock().unwrap()
    }

    /// How many operations have changed something, or tried to.
    pub(crate) fn operations(&self) -> u64 {
        self.state().operations
    }

    pub(crate) fn plan(&self, trouble: Option<(u64, Trouble)>) {
        self.state().trouble = trouble;
    }

    /// What a process that is killed now leaves behind.
    pub(crate) fn copy(&self) -> Self {
        Self::with(self.state().nodes.clone())
    }

    /// What a power cut leaves behind. With seed 0 that is only what was synced. With others, some
    /// folders have their newest names, and files have any of their unsynced blocks.
    pub(crate) fn after_power_cut(&self, seed: u64) -> Self {
        let mut draws = (0..).map(|draw| seed > 0 && !seed::derive(seed, draw).is_multiple_of(3));
        let mut survives = || draws.next().unwrap();
        let node = |node: &Node| match node {
            Node::Folder(Durable { now, synced }) => {
                let names = if survives() { now } else { synced };
                Node::Folder(Durable { now: names.clone(), synced: names.clone() })
            }
            Node::File(Durable { now, synced }) => {
                let (mut bytes, size) = (synced.clone(), 64.max(now.len() / 256));
                let blocks = now.chunks(size).zip((0..).step_by(size));
                for (block, start) in blocks.filter(|_| survives()) {
                    bytes.resize(bytes.len().max(start + block.len()), 0);
                    bytes[start..start + block.len()].copy_from_slice(block);
                }
                Node::File(Durable { now: bytes.clone(), synced: bytes })
            }
        };
        Self::with(self.state().nodes.iter().map(node).collect())
    }

    /// Every file below `folder`, with its bytes.
    pub(crate) fn files(&self, folder: impl AsRef<Path>) -> BTreeMap<PathBuf, Vec<u8>> {
        let path = folder.as_ref();
        let state = self.state();
        match state.nodes[state.find(path).unwrap()].clone() {
            Node::File(bytes) => [(path.into(), bytes.now)].into(),
            Node::Folder(names) => {
                drop(state);
                names.now.keys().flat_map(|name| self.files(path.join(name))).collect()
            }
        }
    }

    /// Writes a file, and makes the folders above it.
    pub(crate) fn put(&self, path: &Path, bytes: &[u8]) {
        for folder in path.ancestors().skip(1).collect::<Vec<_>>().into_iter().rev().skip(1) {
            let _ = self.create_folder(folder);
        }
        self.create(path).unwrap().write_all(bytes).unwrap();
    }
}

impl State {
    fn operate(&mut self, needs_room: bool) -> io::Result<()> {
        self.operations += 1;
        match self.trouble.filter(|(from, _)| self.operations > *from) {
            Some((_, Trouble::PowerCut)) => Err(io::Error::other("the power is off")),
            Some((_, Trouble::Full)) if needs_room => Err(ErrorKind::StorageFull.into()),
            Some((from, Trouble::Once)) if self.operations == from + 1 => {
                Err(io::Error::other("a passing fault"))
            }
            _ => Ok(()),
        }
    }

    fn find(&self, path: &Path) -> io::Result<usize> {
        let step = |node: usize, name: &std::ffi::OsStr| match &self.nodes[node] {
            Node::Folder(names) => names.now.get(name.to_str()?).copied(),
            Node::File(_) => None,
        };
        path.iter().skip(1).try_fold(0, step).ok_or(ErrorKind::NotFound.into())
    }

    fn folder(&mut self, path: &Path) -> io::Result<&mut Durable<Names>> {
        let node = self.find(path)?;
        if let Node::Folder(names) = &mut self.nodes[node] {
            Ok(names)
        } else {
            Err(ErrorKind::NotADirectory.into())
        }
    }

    fn file(&mut self, node: usize) -> &mut Durable<Vec<u8>> {
        let Node::File(bytes) = &mut self.nodes[node] else { panic!("a folder was opened") };
        bytes
    }

    fn link(&mut self, path: &Path, node: usize) -> io::Result<()> {
        self.folder(path.parent().unwrap())?
            .now
            .insert(path.file_name().unwrap().to_str().unwrap().into(), node);
        Ok(())
    }

    fn unlink(&mut self, path: &Path) -> io::Result<usize> {
        self.folder(path.parent().unwrap())?
            .now
            .remove(path.file_name().unwrap().to_str().unwrap())
            .ok_or(ErrorKind::NotFound.into())
    }

    fn add(&mut self, path: &Path, node: Node) -> io::Result<usize> {
        self.operate(true)?;
        self.nodes.push(node);
        self.link(path, self.nodes.len() - 1).map(|()| self.nodes.len() - 1)
    }
}

impl Disk for MemoryDisk {
    fn create(&self, path: &Path) -> io::Result<Box<dyn DiskFile>> {
        let node = self.state().add(path, Node::File(Durable::default()))?;
        Ok(Box::new(File { disk: self.clone(), node, position: 0 }))
    }

    fn open(&self, path: &Path, _: bool) -> io::Result<Box<dyn DiskFile>> {
        Ok(Box::new(File { disk: self.clone(), node: self.state().find(path)?, position: 0 }))
    }

    fn create_folder(&self, path: &Path) -> io::Result<()> {
        let mut state = self.state();
        if state.find(path).is_ok() {
            return Err(ErrorKind::AlreadyExists.into());
        }
        state.add(path, Node::Folder(Durable::default())).map(drop)
    }

    fn list(&self, path: &Path) -> io::Result<Vec<String>> {
        Ok(self.state().folder(path)?.now.keys().cloned().collect())
    }

    fn rename(&self, from: &Path, to: &Path) -> io::Result<()> {
        let mut state = self.state();
        state.operate(false)?;
        state.unlink(from).and_then(|node| state.link(to, node))
    }

    fn remove(&self, path: &Path) -> io::Result<()> {
        let mut state = self.state();
        state.operate(false)?;
        state.unlink(path).map(drop)
    }

    fn sync_folder(&self, path: &Path) -> io::Result<()> {
        let mut state = self.state();
        state.operate(false)?;
        state.folder(path).map(|names| names.synced = names.now.clone())
    }

    fn lock(&self, _: &Path) -> io::Result<Box<dyn Any + Send + Sync>> {
        Ok(Box::new(()))
    }
}

struct File {
    disk: MemoryDisk,
    node: usize,
    position: usize,
}

impl Read for File {
    fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
        let count = self
            .disk
            .state()
            .file(self.node)
            .now
            .get(self.position..)
            .unwrap_or_default()
            .read(out)?;
        self.position += count;
        Ok(count)
    }
}

impl Write for File {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let mut state = self.disk.state();
        let outcome = state.operate(true);
        let is_full = outcome.as_ref().is_err_and(|error| error.kind() == ErrorKind::StorageFull);
        let bytes = &bytes
            [..if outcome.is_ok() { bytes.len() } else { usize::from(is_full) * bytes.len() / 2 }];
        let (file, end) = (&mut state.file(self.node).now, self.position + bytes.len());
        file.resize(file.len().max(end), 0);
        file[self.position..end].copy_from_slice(bytes);
        self.position = end;
        outcome.map(|()| bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Seek for File {
    fn seek(&mut self, to: SeekFrom) -> io::Result<u64> {
        let (base, offset) = match to {
            SeekFrom::Start(position) => (position as usize, 0),
            SeekFrom::Current(offset) => (self.position, offset),
            SeekFrom::End(offset) => (self.disk.state().file(self.node).now.len(), offset),
        };
        self.position = base.checked_add_signed(offset as isize).ok_or(ErrorKind::InvalidInput)?;
        Ok(self.position as u64)
    }
}

impl DiskFile for File {
    fn sync(&mut self) -> io::Result<()> {
        let mut state = self.disk.state();
        state.operate(true)?;
        let file = state.file(self.node);
        file.synced = file.now.clone();
        Ok(())
    }

    fn truncate(&mut self, len: u64) -> io::Result<()> {
        let mut state = self.disk.state();
        state.operate(false).map(|()| state.file(self.node).now.truncate(len as usize))
    }
}
