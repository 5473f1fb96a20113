//! Reads a compiler's command line.

use std::ffi::OsString;

use super::Language;

/// Options whose value is the next argument, which may itself look like an option or a file.
const TAKE_A_VALUE: &str = "-o -x -I -L -D -U -MF -MT -MQ -include -isystem -ccbin -Xlinker \
    -Xassembler -Xpreprocessor -Xclang -Xcompiler -Xptxas -Xnvlink -Xcudafe -Xarchive \
    --compiler-options --linker-options --ptxas-options --nvlink-options --output-file";
const STOP_BEFORE_LINKING: &str = "-c -S -E -M -MM -fsyntax-only --compile --preprocess --version";
const STOP_HOST_COMPILERS: &str = "-r --assemble";
const STOP_NVCC: &str = "-dc --device-c -dw --device-w -dlink --device-link -lib --lib -ptx --ptx \
    -cubin --cubin -fatbin --fatbin -cuda --cuda -ltoir --ltoir -optix-ir --optix-ir -V \
    --generate-dependencies --generate-nonsystem-dependencies";

/// nvcc's options, each with a value, that choose the GPU's code or NVIDIA's runtime.
const REPLACED_FOR_EMULATOR: &str = "-arch --gpu-architecture -code --gpu-code -gencode \
    --generate-code -cudart --cudart -cudadevrt --cudadevrt -compress-mode --compress-mode \
    -Xfatbin";
/// The emulator reads plain PTX, and is its own libcudart. (`-cudart none` would also turn off the
/// device link that `-rdc` needs.)
const FOR_EMULATOR: &str =
    "-gencode arch=compute_90,code=compute_90 --no-compress -cudart shared -cudadevrt none";

fn among(options: &str, argument: &str) -> bool {
    options.split(' ').any(|option| option == argument)
}

/// Whether the compiler will run the linker. Link flags on any other run draw warnings, or turn a
/// query such as `cc -v` into a failing link.
pub fn links(language: Language, arguments: &[OsString]) -> bool {
    let own_stops = match language {
        Language::Cuda => STOP_NVCC,
        Language::C | Language::Cxx => STOP_HOST_COMPILERS,
    };
    let mut has_input = false;
    let mut arguments = arguments.iter().map(|argument| argument.to_string_lossy());
    while let Some(argument) = arguments.next() {
        if among(TAKE_A_VALUE, &argument) {
            arguments.next();
        } else if among(STOP_BEFORE_LINKING, &argument) || among(own_stops, &argument) {
            return false;
        } else {
            has_input |=
                !argument.starts_with('-') || argument == "-" || argument.starts_with("-l");
        }
    }
    has_input
}

/// Puts the emulator's choice of GPU code and runtime in place of the user's.
pub fn for_emulator(arguments: Vec<OsString>) -> Vec<OsString> {
    let mut kept: Vec<OsString> = FOR_EMULATOR.split(' ').map(Into::into).collect();
    let mut arguments = arguments.into_iter();
    while let Some(argument) = arguments.next() {
        let text = argument.to_string_lossy();
        let name = text.split_once('=').map_or(&*text, |(name, _)| name);
        if among(REPLACED_FOR_EMULATOR, &text) {
            arguments.next();
        } else if among(TAKE_A_VALUE, &text) {
            kept.push(argument);
            kept.extend(arguments.next());
        } else if !among(REPLACED_FOR_EMULATOR, name) && !among("-dlto --dlink-time-opt", name) {
            kept.push(argument);
        }
    }
    kept
}

#[cfg(test)]
mod tests {
    use super::*;

    fn words(line: &str) -> Vec<OsString> {
        line.split(' ').map(Into::into).collect()
    }

    #[test]
    fn only_a_run_with_input_and_no_stop_links() {
        for line in ["a.c", "-MD -MF a.d a.c", "a.o -Xlinker -E", "-x c - -o -c"] {
            assert!(links(Language::C, &words(line)), "{line}");
        }
        for line in ["-c a.c", "a.c -E", "-v", "-I inc -dumpversion", "-MM a.c"] {
            assert!(!links(Language::C, &words(line)), "{line}");
        }
        assert!(!links(Language::Cuda, &words("-dc a.cu")));
        assert!(links(Language::Cuda, &words("-r a.cu")));
    }

    #[test]
    fn the_emulator_replaces_every_spelling_of_the_architecture() {
        let line =
            "-arch=sm_80 -O2 -gencode arch=compute_80,code=sm_80 a.cu --cudart shared -o -arch";
        assert_eq!(
            for_emulator(words(line)),
            words(&format!("{FOR_EMULATOR} -O2 a.cu -o -arch"))
        );
    }
}
