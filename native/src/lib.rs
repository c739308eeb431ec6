//! The native core of hotlane. `src/counter/shared/core.ts` says what each function does, and holds
//! the TypeScript twin that a property test compares it with.
//!
//! Every export is synchronous and keeps no JavaScript value, so a worker may be terminated at any time.

mod bulk;
mod layout;
#[cfg(target_os = "linux")]
mod mapping;
mod scan;

use napi::bindgen_prelude::{ArrayBuffer, FromNapiValue};
use napi::{Env, Error, Result, check_status, sys};
use napi_derive::napi;
use std::ptr::null_mut;
use std::sync::atomic::AtomicI32;

/// An `Int32Array` for the length of one call. Other threads may write it meanwhile, hence atomics.
pub struct Words<'call>(&'call [AtomicI32]);

impl FromNapiValue for Words<'_> {
    unsafe fn from_napi_value(env: sys::napi_env, value: sys::napi_value) -> Result<Self> {
        let (mut kind, mut length, mut data) = (0, 0, null_mut());
        // SAFETY: `env` and `value` belong to the current call, and Node-API skips the null outputs.
        let status = unsafe {
            sys::napi_get_typedarray_info(env, value, &mut kind, &mut length, &mut data, null_mut(), null_mut())
        };
        check_status!(status, "expected an Int32Array")?;
        if kind != sys::TypedarrayType::int32_array {
            return Err(Error::from_reason("expected an Int32Array"));
        }
        if length == 0 {
            return Ok(Self(&[]));
        }
        // SAFETY: an Int32Array is `length` aligned words, laid out as `AtomicI32` is. It stays in place
        // until the call returns, because no JavaScript runs on this thread before then.
        Ok(Self(unsafe { std::slice::from_raw_parts(data.cast(), length) }))
    }
}

#[napi]
pub fn abi_version() -> u32 {
    1
}

#[napi(catch_unwind)]
pub fn find_cells(slots: Words, ids: Words, cells: Words) -> u32 {
    bulk::find_cells(slots.0, ids.0, cells.0) as u32
}

#[napi(catch_unwind)]
pub fn add_to_cells(words: Words, cells: Words, deltas: Words) -> u32 {
    bulk::add_to_cells(words.0, cells.0, deltas.0) as u32
}

#[napi(catch_unwind)]
pub fn find_changed(words: Words, seen: Words, pages: Words, changed: Words) -> u32 {
    scan::find_changed(words.0, seen.0, pages.0, changed.0) as u32
}

#[cfg(target_os = "linux")]
fn view(env: &Env, mapping: std::sync::Arc<mapping::Mapping>) -> Result<ArrayBuffer<'_>> {
    // SAFETY: the buffer holds a share of the mapping, which stays mapped until the last share is dropped.
    unsafe { ArrayBuffer::from_external(env, mapping.start(), mapping.bytes(), mapping, |_, share| drop(share)) }
}

#[napi]
#[cfg_attr(not(target_os = "linux"), allow(unused_variables))]
pub fn create_mapping(env: &Env, name: String, path: String, bytes: u32) -> Result<Option<ArrayBuffer<'_>>> {
    #[cfg(target_os = "linux")]
    if let Ok(mapping) = mapping::Mapping::create(name, path.as_ref(), bytes as usize) {
        return view(env, mapping).map(Some);
    }
    Ok(None)
}

#[napi]
#[cfg_attr(not(target_os = "linux"), allow(unused_variables))]
pub fn view_mapping(env: &Env, name: String) -> Result<Option<ArrayBuffer<'_>>> {
    #[cfg(target_os = "linux")]
    if let Some(mapping) = mapping::Mapping::find(&name) {
        return view(env, mapping).map(Some);
    }
    Ok(None)
}

#[napi]
#[cfg_attr(not(target_os = "linux"), allow(unused_variables))]
pub fn back_range(name: String, start: u32, end: u32) -> bool {
    #[cfg(target_os = "linux")]
    if let Some(mapping) = mapping::Mapping::find(&name) {
        return mapping.back(start as usize..end as usize);
    }
    false
}
