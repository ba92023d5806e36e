//! Messages as a RocketMQ broker stores them, which is also how it answers a pull.

use anyhow::{Context, Result};
use bytes::Buf;

use crate::attached::{
    model::observation::Offset,
    queues::message::{Content, Message},
};

/// The magic number of the second message format, which allows longer topic names.
const SECOND_LAYOUT: u32 = 0xdaa3_20ab;
const BORN_ON_IPV6: i32 = 1 << 4;
const STORED_ON_IPV6: i32 = 1 << 5;
/// Whether the body is compressed, and how.
const COMPRESSION: i32 = 0x701;
pub const AFTER_NAME: char = '\u{1}';
pub const AFTER_VALUE: char = '\u{2}';

fn take<'a>(bytes: &mut &'a [u8], length: usize) -> Result<&'a [u8]> {
    bytes.split_off(..length).context("a message from RocketMQ is cut short")
}

fn message(mut bytes: &[u8]) -> Result<Message> {
    let bytes = &mut bytes;
    let layout = bytes.try_get_u32()?;
    take(bytes, 8)?; // The body's checksum, and the queue.
    let flag = bytes.try_get_i32()?;
    let offset = bytes.try_get_i64()?;
    take(bytes, 8)?; // Its place in the commit log.
    let system_flag = bytes.try_get_i32()?;
    let host_bytes = |ipv6: i32| if system_flag & ipv6 == 0 { 8 } else { 20 };
    take(bytes, 8 + host_bytes(BORN_ON_IPV6))?;
    let stored_at = bytes.try_get_i64()?;
    take(bytes, host_bytes(STORED_ON_IPV6) + 12)?; // Also its retries, and its transaction.
    let length = bytes.try_get_u32()? as usize;
    let body = take(bytes, length)?.to_vec();
    let length = if layout == SECOND_LAYOUT { bytes.try_get_u16()?.into() } else { bytes.try_get_u8()?.into() };
    take(bytes, length)?; // The topic.
    let length = bytes.try_get_u16()?.into();
    let properties = String::from_utf8_lossy(take(bytes, length)?);
    let properties = properties.split(AFTER_VALUE).filter_map(|pair| pair.split_once(AFTER_NAME));
    let properties = properties.map(|(name, value)| (name.into(), value.into())).collect();
    let compression = if system_flag & 1 == 0 { 0 } else { system_flag & COMPRESSION };
    Ok(Message {
        offset: Offset::at(offset),
        at: Some(stored_at),
        content: Content::RocketMq { flag, compression, properties, body },
    })
}

pub fn messages(mut bytes: &[u8]) -> Result<Vec<Message>> {
    let mut messages = Vec::new();
    while !bytes.is_empty() {
        let length = (bytes.try_get_u32()? as usize).saturating_sub(4);
        messages.push(message(take(&mut bytes, length)?)?);
    }
    Ok(messages)
}
