fn main() -> Result<(), Box<dyn std::error::Error>> {
    #[cfg(feature = "nvcc")]
    symheap_kernels::Build::new("src/ring.cu").compile()?;
    Ok(())
}
