//! The PROXY protocol, versions 1 and 2, with which a load balancer reports the client's address.

use std::{
    io,
    net::{IpAddr, SocketAddr},
};

use ppp::{v1, v2};
use tokio::{io::AsyncReadExt, net::TcpStream};

const LONGEST_LINE: usize = 107;
/// The size of version 2's fixed header, whose last two bytes are the length of the rest.
const FIXED_BYTES: usize = 16;

#[derive(Debug, thiserror::Error)]
pub enum HeaderError {
    #[error("the header is cut short")]
    CutShort(#[from] io::Error),
    #[error("{0}")]
    Malformed(String),
}

/// Reads a header and nothing beyond it. Returns the client's address, or `None` if the connection is the
/// load balancer's own, such as a health check.
pub(super) async fn read(stream: &mut TcpStream) -> Result<Option<SocketAddr>, HeaderError> {
    let mut header = vec![stream.read_u8().await?];
    if header == b"P" {
        read_line(stream, &mut header).await?;
    } else {
        read_more(stream, &mut header, FIXED_BYTES - 1).await?;
        if header.starts_with(v2::PROTOCOL_PREFIX) {
            let length = u16::from_be_bytes([header[FIXED_BYTES - 2], header[FIXED_BYTES - 1]]);
            read_more(stream, &mut header, length.into()).await?;
        }
    }
    source_in(&header)
}

async fn read_line(stream: &mut TcpStream, line: &mut Vec<u8>) -> io::Result<()> {
    let mut ahead = [0; LONGEST_LINE];
    while !line.ends_with(b"\n") && line.len() < LONGEST_LINE {
        let arrived = stream.peek(&mut ahead[..LONGEST_LINE - line.len()]).await?;
        let wanted =
            ahead[..arrived].iter().position(|&byte| byte == b'\n').map_or(arrived.max(1), |end| end + 1);
        read_more(stream, line, wanted).await?;
    }
    Ok(())
}

/// Appends exactly `count` bytes. The buffer grows only as bytes arrive.
async fn read_more(stream: &mut TcpStream, header: &mut Vec<u8>, count: usize) -> io::Result<()> {
    let read = stream.take(count as u64).read_to_end(header).await?;
    if read == count { Ok(()) } else { Err(io::ErrorKind::UnexpectedEof.into()) }
}

/// Returns the source address in a complete `header`.
pub fn source_in(header: &[u8]) -> Result<Option<SocketAddr>, HeaderError> {
    let malformed = |error: &dyn std::error::Error| HeaderError::Malformed(error.to_string());
    if header.starts_with(b"P") {
        return Ok(
            match v1::Header::try_from(&with_one_family(header)[..])
                .map_err(|error| malformed(&error))?
                .addresses
            {
                v1::Addresses::Tcp4(addresses) => {
                    Some((addresses.source_address, addresses.source_port).into())
                }
                v1::Addresses::Tcp6(addresses) => {
                    Some((addresses.source_address, addresses.source_port).into())
                }
                v1::Addresses::Unknown => None,
            },
        );
    }
    // After the LOCAL command the rest of the header must be ignored, whatever address family it names.
    const LOCAL: u8 = 0x20;
    if header.strip_prefix(v2::PROTOCOL_PREFIX).is_some_and(|rest| rest.starts_with(&[LOCAL])) {
        return Ok(None);
    }
    Ok(match v2::Header::try_from(header).map_err(|error| malformed(&error))?.addresses {
        v2::Addresses::IPv4(addresses) => Some((addresses.source_address, addresses.source_port).into()),
        v2::Addresses::IPv6(addresses) => Some((addresses.source_address, addresses.source_port).into()),
        v2::Addresses::Unix(_) | v2::Addresses::Unspecified => None,
    })
}

/// Returns `line` with the unused destination replaced by the source. As a second hop, nginx writes the
/// client's address beside its own even if their families differ.
fn with_one_family(line: &[u8]) -> Vec<u8> {
    let mut fields: Vec<_> = line.split(|&byte| byte == b' ').collect();
    if let [_, _, source, destination, _, _] = &mut fields[..]
        && str::from_utf8(destination).is_ok_and(|text| text.parse::<IpAddr>().is_ok())
    {
        *destination = source;
    }
    fields.join(&b' ')
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::common::util::testing::seeded;

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn a_line_names_its_source_only_when_it_is_whole(ip: IpAddr, own: IpAddr, port in 1..=u16::MAX, cut in 1..20usize) {
            let family = if ip.is_ipv4() { 4 } else { 6 };
            let line = format!("PROXY TCP{family} {ip} {own} {port} 443\r\n");
            prop_assume!(line.len() <= LONGEST_LINE);
            prop_assert_eq!(source_in(line.as_bytes()).ok(), Some(Some(SocketAddr::new(ip, port))));
            prop_assert!(source_in(&line.as_bytes()[..line.len() - cut]).is_err());
        }

        #[test]
        fn a_local_header_names_nobody_whatever_follows(rest: Vec<u8>) {
            let header = [v2::PROTOCOL_PREFIX, &[0x20], &rest].concat();
            prop_assert_eq!(source_in(&header).ok(), Some(None));
        }
    }
}
