#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() {
    let outcome = stockroom::main();
    std::io::Write::flush(&mut std::io::stdout()).ok();
    // librdkafka's threads may still run, and the C libraries' exit handlers would free what they use.
    let code = (0..=u8::MAX).find(|code| std::process::ExitCode::from(*code) == outcome);
    signal_hook::low_level::exit(code.map_or(1, i32::from));
}
