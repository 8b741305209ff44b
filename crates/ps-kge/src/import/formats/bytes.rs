//! Reads a file's bytes: decompresses gzip, decodes text, normalizes line ends and enforces size limits.

use std::fs::File;
use std::io::{self, Cursor, Read};
use std::path::Path;

use encoding_rs::Encoding;
use encoding_rs_io::DecodeReaderBytesBuilder;
use flate2::read::MultiGzDecoder;

/// The length of the prefix from which a file's format is detected.
const START_BYTES: u64 = 256 << 10;
const MAX_LINE_BYTES: usize = 16 << 20;
pub(super) const MAX_UNPACKED_BYTES: u64 = 64 << 30;

/// A byte stream whose prefix can be inspected before it is read.
pub(crate) struct Bytes(io::Chain<Cursor<Vec<u8>>, Box<dyn Read>>);

impl Bytes {
    fn new(mut rest: impl Read + 'static) -> io::Result<Self> {
        let mut start = Vec::new();
        rest.by_ref().take(START_BYTES).read_to_end(&mut start)?;
        Ok(Self(Cursor::new(start).chain(Box::new(rest) as _)))
    }

    /// Opens a file. If it is gzip, decompresses it and notes that in `format`.
    pub(super) fn open(path: &Path, format: &mut Vec<String>) -> io::Result<Self> {
        let bytes = Self::new(File::open(path)?)?;
        if !bytes.start().starts_with(b"\x1f\x8b") {
            return Ok(bytes);
        }
        format.push("gzip".into());
        Self::new(Unpacked { inner: MultiGzDecoder::new(bytes), total: 0 })
    }

    pub(super) fn start(&self) -> &[u8] {
        self.0.get_ref().0.get_ref()
    }

    /// The complete lines of the prefix.
    pub(super) fn first_lines(&self) -> &[u8] {
        let start = self.start();
        start.iter().rposition(|&byte| byte == b'\n').map_or(start, |end| &start[..=end])
    }

    /// Converts the text to UTF-8 from what its byte-order mark says, or else from `encoding`, and ends every line with
    /// LF. Without either, the bytes pass as they are, for [`as_text`] to check.
    pub(super) fn into_text(self, encoding: Option<&'static Encoding>) -> io::Result<Self> {
        let decoded = DecodeReaderBytesBuilder::new()
            .encoding(encoding)
            .bom_override(true)
            .utf8_passthru(encoding.is_none())
            .strip_bom(true)
            .build(self);
        Self::new(LineEnds { inner: decoded.chain(&b"\n"[..]), follows_return: false })
    }
}

/// Checks a piece of what [`Bytes::into_text`] has made from `encoding`.
pub(super) fn as_text<'a>(
    bytes: &'a [u8],
    encoding: Option<&'static Encoding>,
) -> Result<&'a str, String> {
    match (str::from_utf8(bytes), encoding) {
        (_, None) if bytes.contains(&0) => Err(format!(
            "this is not text, unless it is UTF-16 without a byte-order mark; then say --encoding utf-16{}",
            if bytes[0] == 0 { "be" } else { "le" }
        )),
        (Ok(text), Some(encoding)) if text.contains([char::REPLACEMENT_CHARACTER, '\0']) => Err(
            format!("this is not {} text; name another encoding with --encoding", encoding.name()),
        ),
        (Ok(text), _) => Ok(text),
        (Err(_), _) => {
            Err("this is not UTF-8 text. Save the file as UTF-8, or name its encoding:\n  \
                            for Western European text, say --encoding windows-1252\n  \
                            for Cyrillic text, say --encoding windows-1251\n  \
                            others are windows-1250, macintosh, shift_jis, gbk, big5 and euc-kr"
                .into())
        }
    }
}

impl Read for Bytes {
    fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
        self.0.read(out)
    }
}

/// Limits the size of decompressed data, and explains decompression errors.
struct Unpacked<R> {
    inner: R,
    total: u64,
}

impl<R: Read> Read for Unpacked<R> {
    fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
        let len = self.inner.read(out).map_err(|error| {
            io::Error::other(format!("its gzip data is damaged or cut short: {error}"))
        })?;
        self.total += len as u64;
        if self.total > MAX_UNPACKED_BYTES {
            return Err(io::Error::other(format!(
                "it unpacks to more than {} GiB",
                MAX_UNPACKED_BYTES >> 30
            )));
        }
        Ok(len)
    }
}

/// Converts CR and CRLF to LF.
struct LineEnds<R> {
    inner: R,
    follows_return: bool,
}

impl<R: Read> Read for LineEnds<R> {
    fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
        loop {
            let (len, mut kept) = (self.inner.read(out)?, 0);
            if len == 0 || !(self.follows_return || out[..len].contains(&b'\r')) {
                return Ok(len);
            }
            for place in 0..len {
                let byte = out[place];
                out[kept] = if byte == b'\r' { b'\n' } else { byte };
                kept += usize::from(!(self.follows_return && byte == b'\n'));
                self.follows_return = byte == b'\r';
            }
            if kept > 0 {
                return Ok(kept);
            }
        }
    }
}

/// Fails once a row exceeds `MAX_LINE_BYTES`. The caller resets `since_row` after each row.
pub(super) struct RowLimit {
    pub(super) bytes: Bytes,
    pub(super) since_row: usize,
}

impl Read for RowLimit {
    fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
        if self.since_row > MAX_LINE_BYTES {
            let problem = format!(
                "a row can have at most {} MiB; is a quote left open?",
                MAX_LINE_BYTES >> 20
            );
            return Err(io::Error::other(problem));
        }
        self.bytes.read(out).inspect(|len| self.since_row += len)
    }
}
