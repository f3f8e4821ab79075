//! Parsing the frames in one direction of a SPDY/3.1 connection.

use std::sync::LazyLock;

use flate2::{Decompress, FlushDecompress};

const HEADER_BYTES: usize = 8;
const CONTROL_VERSION_3: [u8; 2] = [0x80, 3];
const SYN_STREAM: u16 = 1;
const RST_STREAM: u16 = 3;
const SETTINGS: u16 = 4;
const PING: u16 = 6;
const GOAWAY: u16 = 7;
const WINDOW_UPDATE: u16 = 9;
const FIN: u8 = 1;
/// The size of a SYN_STREAM's fields before its headers.
const SYN_STREAM_FIXED_BYTES: usize = 10;
/// The size limit of a control frame. kubectl's longest has under 100 bytes.
const MAX_CONTROL_BYTES: usize = 16 << 10;

pub(super) enum Part<'a> {
    /// A chunk of a data frame.
    Data { stream: u32, data: &'a [u8], ends_frame: bool, ends_stream: bool },
    /// A new stream, with its compressed headers.
    Open { stream: u32, headers: &'a [u8] },
    /// Bytes that arrived after the frame boundaries were lost.
    Unframed(&'a [u8]),
}

/// A parser of SPDY frames, which may be split across reads in any way.
#[derive(Default)]
pub(super) struct Spdy {
    /// The header of the current frame and, for a control frame, its body too.
    held: Vec<u8>,
    /// How many bytes of the current data frame have not arrived.
    data_left: usize,
    is_lost: bool,
}

impl Spdy {
    pub fn feed(&mut self, mut bytes: &[u8], mut emit: impl FnMut(Part)) {
        while !bytes.is_empty() {
            if self.is_lost {
                return emit(Part::Unframed(bytes));
            }
            let (taken, rest) = bytes.split_at(self.wanted().min(bytes.len()));
            bytes = rest;
            if self.data_left > 0 {
                self.data_left -= taken.len();
                self.emit_data(taken, &mut emit);
                continue;
            }
            self.held.extend_from_slice(taken);
            if self.held.len() < HEADER_BYTES {
                continue;
            }
            if self.held[0] & 0x80 != 0 {
                self.read_control(&mut emit);
                continue;
            }
            self.data_left = self.length();
            self.emit_data(&[], &mut emit);
        }
    }

    /// Returns the minimum number of bytes that would complete the current frame, or 0 between frames.
    pub fn missing(&self) -> usize {
        if self.held.is_empty() { 0 } else { self.wanted() }
    }

    pub fn is_lost(&self) -> bool {
        self.is_lost
    }

    fn length(&self) -> usize {
        (number(&self.held[4..]) & 0xff_ffff) as usize
    }

    fn wanted(&self) -> usize {
        match self.held.len() {
            _ if self.data_left > 0 => self.data_left,
            begun @ ..HEADER_BYTES => HEADER_BYTES - begun,
            held => HEADER_BYTES + self.length() - held,
        }
    }

    fn emit_data(&mut self, data: &[u8], emit: &mut impl FnMut(Part)) {
        let ends_frame = self.data_left == 0;
        emit(Part::Data {
            stream: number(&self.held),
            data,
            ends_frame,
            ends_stream: self.held[4] & FIN != 0,
        });
        if ends_frame {
            self.held.clear();
        }
    }

    fn read_control(&mut self, emit: &mut impl FnMut(Part)) {
        let (header, body) = self.held.split_at(HEADER_BYTES);
        let kind = u16::from_be_bytes([header[2], header[3]]);
        let is_readable = header[..2] == CONTROL_VERSION_3 && self.length() <= MAX_CONTROL_BYTES;
        if is_readable && body.len() < self.length() {
            return;
        }
        if !is_readable || !has_its_own_length(kind, body) {
            self.is_lost = true;
            emit(Part::Unframed(&self.held));
        } else if kind == SYN_STREAM {
            emit(Part::Open { stream: number(body) & 0x7fff_ffff, headers: &body[SYN_STREAM_FIXED_BYTES..] });
        }
        self.held.clear();
    }
}

/// Returns whether a control frame has the length that its type requires. Go reads that length regardless of
/// the header, so a frame that declares more could hide other frames from this parser.
fn has_its_own_length(kind: u16, body: &[u8]) -> bool {
    match kind {
        SYN_STREAM => body.len() >= SYN_STREAM_FIXED_BYTES,
        PING => body.len() == 4,
        RST_STREAM | GOAWAY | WINDOW_UPDATE => body.len() == 8,
        SETTINGS => body.len() >= 4 && body.len() as u64 == 4 + 8 * u64::from(number(body)),
        _ => true,
    }
}

/// Returns the big-endian number in the first four `bytes`.
fn number(bytes: &[u8]) -> u32 {
    u32::from_be_bytes([bytes[0], bytes[1], bytes[2], bytes[3]])
}

/// Encodes the data frame that ends `stream`.
pub(super) fn last_frame(stream: u32, data: &[u8]) -> Vec<u8> {
    let flags_and_length = u32::from(FIN) << 24 | data.len() as u32;
    [&stream.to_be_bytes()[..], &flags_and_length.to_be_bytes(), data].concat()
}

const MAX_BLOCK_BYTES: usize = 16 << 10;

/// The words of the protocol's preset dictionary (SPDY/3, section 2.6.10.1). The dictionary is each word
/// prefixed with its length, followed by [`TAIL`].
const WORDS: &str = "options,head,post,put,delete,trace,accept,accept-charset,accept-encoding,accept-language,\
    accept-ranges,age,allow,authorization,cache-control,connection,content-base,content-encoding,content-language,\
    content-length,content-location,content-md5,content-range,content-type,date,etag,expect,expires,from,host,if-match,\
    if-modified-since,if-none-match,if-range,if-unmodified-since,last-modified,location,max-forwards,pragma,\
    proxy-authenticate,proxy-authorization,range,referer,retry-after,server,te,trailer,transfer-encoding,upgrade,\
    user-agent,vary,via,warning,www-authenticate,method,get,status,200 OK,version,HTTP/1.1,url,public,set-cookie,\
    keep-alive,origin";
const TAIL: &str = "100101201202205206300302303304305306307402405406407408409410411412413414415416417502504505\
    203 Non-Authoritative Information204 No Content301 Moved Permanently400 Bad Request401 Unauthorized403 Forbidden\
    404 Not Found500 Internal Server Error501 Not Implemented503 Service Unavailable\
    Jan Feb Mar Apr May Jun Jul Aug Sept Oct Nov Dec 00:00:00 Mon, Tue, Wed, Thu, Fri, Sat, Sun, GMT\
    chunked,text/html,image/png,image/jpg,image/gif,application/xml,application/xhtml+xml,text/plain,text/javascript,\
    publicprivatemax-age=gzip,deflate,sdchcharset=utf-8charset=iso-8859-1,utf-,*,enq=0.";

pub(super) static DICTIONARY: LazyLock<Vec<u8>> = LazyLock::new(|| {
    let words =
        WORDS.split(',').flat_map(|word| (word.len() as u32).to_be_bytes().into_iter().chain(word.bytes()));
    words.chain(TAIL.bytes()).collect()
});

/// The decompressor of the single zlib stream that holds all of a client's headers.
pub(super) struct HeaderReader(Decompress);

impl HeaderReader {
    pub fn new() -> Self {
        Self(Decompress::new(true))
    }

    /// Decompresses the next header block, and returns its `streamtype`. Returns `None` if there is none or
    /// the block is invalid.
    pub fn stream_type(&mut self, compressed: &[u8]) -> Option<Vec<u8>> {
        let block = self.inflate(compressed)?;
        let mut rest = block.get(4..)?;
        loop {
            let name = next_text(&mut rest)?;
            let values = next_text(&mut rest)?;
            if name.eq_ignore_ascii_case(b"streamtype") {
                return values.split(|&byte| byte == 0).next().map(Vec::from);
            }
        }
    }

    fn inflate(&mut self, compressed: &[u8]) -> Option<Vec<u8>> {
        let mut block = Vec::with_capacity(MAX_BLOCK_BYTES);
        let start = self.0.total_in();
        if let Err(error) = self.0.decompress_vec(compressed, &mut block, FlushDecompress::Sync) {
            error.needs_dictionary()?;
            self.0.set_dictionary(&DICTIONARY).ok()?;
            let rest = compressed.get((self.0.total_in() - start) as usize..)?;
            self.0.decompress_vec(rest, &mut block, FlushDecompress::Sync).ok()?;
        }
        (block.len() < MAX_BLOCK_BYTES).then_some(block)
    }
}

fn next_text<'a>(rest: &mut &'a [u8]) -> Option<&'a [u8]> {
    let (length, after) = rest.split_first_chunk()?;
    let (text, after) = after.split_at_checked(u32::from_be_bytes(*length) as usize)?;
    *rest = after;
    Some(text)
}
