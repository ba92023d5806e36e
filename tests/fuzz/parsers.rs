//! `scripts/fuzz` builds and runs this.
#![no_main]

libfuzzer_sys::fuzz_target!(|input: &[u8]| stockroom::internals::parse_anything(input));
