//! Turns Rust functions into C entry points.

/// Exports each function under its own name and those in `also`; with `per_thread`, again with
/// that suffix. C does not see the first parameter. The body may use `?`, and ends with `()`.
macro_rules! export {
    ($(
        $(#[also($($alias:ident),+ $(,)?)])?
        $(#[per_thread($suffix:literal)])?
        fn $name:ident($call:tt: Call $(, $argument:ident: $type:ty)* $(,)?) $body:block
    )+) => {$(
        const _: () = {
            #[allow(clippy::too_many_arguments)]
            fn body(
                $call: $crate::api::call::Call $(, $argument: $type)*
            ) -> $crate::error::Result {
                let () = $body;
                Ok(())
            }
            export!(@names [$name $($($alias)+)?] ["" $($suffix)?] ($($argument: $type),*));
        };
    )+};
    (@names [$($name:ident)+] $suffixes:tt $arguments:tt) => {
        $(export!(@suffixes $name $suffixes $arguments);)+
    };
    (@suffixes $name:ident [$($suffix:literal)+] $arguments:tt) => {
        $(export!(@symbol $name $suffix $arguments);)+
    };
    (@symbol $name:ident $suffix:literal ($($argument:ident: $type:ty),*)) => {
        const _: () = {
            #[unsafe(export_name = concat!(stringify!($name), $suffix))]
            extern "C" fn entry($($argument: $type),*) -> i32 {
                let call = $crate::api::call::Call::new(stringify!($name), $suffix);
                call.run(&|| body(call $(, $argument)*))
            }
        };
    };
}
