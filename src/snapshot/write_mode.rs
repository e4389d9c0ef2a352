//! The permission bits of unpacked files and directories.

const READ_BITS: u32 = 0o444;
const EXECUTE_BITS: u32 = 0o111;
const OWNER_WRITE_BIT: u32 = 0o200;

/// The mode of a directory in a [`WriteMode::ReadOnly`] tree, once all its entries exist.
pub const READ_ONLY_DIRECTORY_MODE: u32 = READ_BITS | EXECUTE_BITS;

/// Which users may write the unpacked files. The umask also applies.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum WriteMode {
    WorldWritable,
    OwnerWritable,
    ReadOnly,
}

impl WriteMode {
    /// Returns the mode of a regular file that is not executable.
    pub fn get_file_mode(self) -> u32 {
        let write_bits = match self {
            Self::WorldWritable => 0o222,
            Self::OwnerWritable => OWNER_WRITE_BIT,
            Self::ReadOnly => 0,
        };
        READ_BITS | write_bits
    }

    pub fn get_executable_mode(self) -> u32 {
        self.get_file_mode() | EXECUTE_BITS
    }

    /// Returns the mode of a new directory. The owner always has write permission, in order to create its entries.
    pub fn get_directory_mode(self) -> u32 {
        self.get_executable_mode() | OWNER_WRITE_BIT
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_write_mode_has_expected_permission_bits() {
        for (mode, expected_bits) in [
            (WriteMode::WorldWritable, [0o666, 0o777, 0o777]),
            (WriteMode::OwnerWritable, [0o644, 0o755, 0o755]),
            (WriteMode::ReadOnly, [0o444, 0o555, 0o755]),
        ] {
            let bits = [mode.get_file_mode(), mode.get_executable_mode(), mode.get_directory_mode()];
            assert_eq!(bits, expected_bits, "{mode:?}");
        }
    }
}
