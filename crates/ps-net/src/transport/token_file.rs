//! The token of a service on loopback, in a file that only its user can read.
//!
//! This admits that user's clients where the system cannot say who a peer is. Each address has a token of its
//! own, so another user who listens on another address learns nothing from a client.

use std::fs;
use std::io::Write;
use std::net::SocketAddr;
use std::path::{Path, PathBuf};

use ps_core::{Error, FileFault, Result};

use super::Token;

/// It is removed when this is dropped.
#[derive(Debug)]
pub(crate) struct TokenFile(PathBuf);

impl TokenFile {
    /// Draws a token for the service at `address`.
    pub(crate) fn create(address: SocketAddr) -> Result<(Self, Token)> {
        let path = path(address).ok_or_else(|| {
            Error::invalid("there is no home folder to keep a token in; give a token")
        })?;
        let mut random = [0_u8; 32];
        getrandom::fill(&mut random).map_err(Error::system("draw a token"))?;
        let text = random.map(|byte| format!("{byte:02x}")).concat();
        let write = || {
            let folder = path.parent().expect("it is in a folder");
            fs::create_dir_all(folder)?;
            // Only its owner can read a temporary file.
            let mut file = tempfile::NamedTempFile::new_in(folder)?;
            file.write_all(text.as_bytes())?;
            Ok::<_, std::io::Error>(file.persist(&path)?)
        };
        write().map_err(|error| FileFault::Io.at(&path, error))?;
        Ok((Self(path), Token::new(&text)?))
    }

    pub(crate) fn path(&self) -> &Path {
        &self.0
    }
}

impl Drop for TokenFile {
    fn drop(&mut self) {
        let _ = fs::remove_file(&self.0);
    }
}

/// The token of this user's service at `address`, if that has left one.
pub(crate) fn read(address: SocketAddr) -> Option<Token> {
    Token::new(&fs::read_to_string(path(address)?).ok()?).ok()
}

fn path(address: SocketAddr) -> Option<PathBuf> {
    let name =
        format!("token-{}-{}", address.ip().to_canonical(), address.port()).replace(':', "_");
    Some(std::env::home_dir()?.join(".paramserve").join(name))
}
