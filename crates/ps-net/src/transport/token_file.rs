//! Keeps the token of a loopback service in a file that only the service's user can read.
//!
//! The file admits that user's clients where the operating system cannot identify a peer. Each address has its own
//! token, so a client never reveals it to another user who listens on a different address.

use std::fs;
use std::io::Write;
use std::net::SocketAddr;
use std::path::{Path, PathBuf};

use ps_core::{Error, FileFault, Result};

use super::Token;

/// The path of a token file. Dropping this removes the file.
#[derive(Debug)]
pub(crate) struct TokenFile(PathBuf);

impl TokenFile {
    /// Generates a random token for the service at `address`, and writes it to the file for that address.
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
            // A temporary file is created readable by its owner only, and keeps that mode when renamed.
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

/// Reads the token of this user's service at `address`, if that service has written a token file.
pub(crate) fn read(address: SocketAddr) -> Option<Token> {
    Token::new(&fs::read_to_string(path(address)?).ok()?).ok()
}

fn path(address: SocketAddr) -> Option<PathBuf> {
    let name =
        format!("token-{}-{}", address.ip().to_canonical(), address.port()).replace(':', "_");
    Some(std::env::home_dir()?.join(".paramserve").join(name))
}
