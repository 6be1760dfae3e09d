//! Undefines a domain in the way that its libvirt understands.
//!
//! The NVRAM file always stays, since libvirt would delete whatever path the XML names.

use hostler_core::domain::Definition;
use virt::connect::Connect;
use virt::domain::Domain as Handle;
use virt::sys;

use super::failure::{Failure, LibvirtError};
use super::xml;
use crate::host::contract::TpmState;

/// libvirt 8.9.0, in libvirt's own notation. An earlier one rejects the flags about the TPM, and goes by the definition alone.
const FIRST_WITH_TPM_FLAGS: u32 = 8_009_000;
const COMMON_FLAGS: u32 = sys::VIR_DOMAIN_UNDEFINE_KEEP_NVRAM | sys::VIR_DOMAIN_UNDEFINE_CHECKPOINTS_METADATA;

#[derive(Debug, PartialEq)]
struct Calls {
    /// What is defined first, so that the TPM's state meets the fate that is wanted.
    definition: Option<String>,
    flags: u32,
}

impl Calls {
    fn for_version(version: u32, definition: &Definition, tpm: TpmState) -> Self {
        if version < FIRST_WITH_TPM_FLAGS {
            return Self {
                definition: definition.xml_with_lasting_tpm_state(tpm == TpmState::Keep),
                flags: COMMON_FLAGS,
            };
        }
        let tpm_flag = match tpm {
            TpmState::Keep => sys::VIR_DOMAIN_UNDEFINE_KEEP_TPM,
            TpmState::Delete => sys::VIR_DOMAIN_UNDEFINE_TPM,
        };
        Self {
            definition: None,
            flags: COMMON_FLAGS | tpm_flag,
        }
    }
}

/// Blocks.
pub fn undefine(connection: &Connect, name: &str, tpm: TpmState) -> Result<(), Failure> {
    let domain = Handle::lookup_by_name(connection, name)?;
    let definition = Definition::parse(&xml::persistent(&domain)?)?;
    let calls = Calls::for_version(connection.get_lib_version()?, &definition, tpm);
    if let Some(xml) = &calls.definition
        && let Err(error) = Handle::define_xml(connection, xml)
    {
        match tpm {
            TpmState::Keep => return Err(error.into()),
            // A definition that this host no longer accepts must not keep its domain from being deleted.
            TpmState::Delete => tracing::warn!("the TPM's state of `{name}` stays: {}", LibvirtError(error)),
        }
    }
    Ok(domain.undefine_flags(calls.flags)?)
}

#[cfg(test)]
mod tests {
    use super::*;

    const LASTING: &str =
        "<domain><devices><tpm><backend type='emulator' persistent_state='yes'/></tpm></devices></domain>";
    const PASSING: &str = "<domain><devices><tpm><backend type='emulator'/></tpm></devices></domain>";

    fn calls(version: u32, xml: &str, tpm: TpmState) -> Calls {
        Calls::for_version(version, &Definition::parse(xml).unwrap(), tpm)
    }

    #[test]
    fn an_old_libvirt_gets_no_tpm_flag_and_is_told_through_the_definition() {
        let cases = [
            (LASTING, TpmState::Delete, Some(PASSING)),
            (LASTING, TpmState::Keep, None),
            (PASSING, TpmState::Delete, None),
            (PASSING, TpmState::Keep, Some(LASTING)),
            ("<domain/>", TpmState::Keep, None),
        ];
        for version in [7_000_000, 8_000_000, 8_008_000] {
            for (xml, tpm, first) in cases {
                let expected = Calls {
                    definition: first.map(str::to_owned),
                    flags: COMMON_FLAGS,
                };
                assert_eq!(calls(version, xml, tpm), expected);
            }
        }
    }

    #[test]
    fn a_newer_libvirt_is_told_by_a_flag() {
        let cases = [
            (TpmState::Delete, sys::VIR_DOMAIN_UNDEFINE_TPM),
            (TpmState::Keep, sys::VIR_DOMAIN_UNDEFINE_KEEP_TPM),
        ];
        for (tpm, flag) in cases {
            let expected = Calls {
                definition: None,
                flags: COMMON_FLAGS | flag,
            };
            assert_eq!(calls(8_009_000, LASTING, tpm), expected);
        }
    }
}
