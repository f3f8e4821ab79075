//! Decompressing SPDY/3 headers in order to read a stream's type.

use std::sync::LazyLock;

use flate2::{Decompress, FlushDecompress};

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
