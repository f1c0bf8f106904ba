#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| amp_mesh_properties::screens(bytes));
