//! SSH keys: reading public ones, finding the operator's own, signing, and checking signatures.
//! Signatures are in OpenSSH's SSHSIG format.

use std::{
    path::{Path, PathBuf},
    process::Stdio,
    sync::Arc,
    time::Duration,
};

use anyhow::{Context, Result, anyhow, ensure};
use ssh_key::{Algorithm, EcdsaCurve, HashAlg, LineEnding, PrivateKey, PublicKey, SshSig};
use tokio::{io::AsyncWriteExt, process::Command};

use super::chain::Draft;
use crate::config::file::read_text;

const NAMESPACE: &str = "stockroom-audit";
/// Long enough to touch a hardware key.
const SIGN_WITHIN: Duration = Duration::from_secs(30);
const LIST_WITHIN: Duration = Duration::from_secs(3);

/// The key in the canonical form that the team stores.
fn spelled(key: &PublicKey) -> Result<String> {
    Ok(PublicKey::from(key.key_data().clone()).to_openssh()?)
}

/// From the text of a public key, or the path of a file that holds one.
pub fn public_key(typed: &str) -> Result<String> {
    let is_text = ["ssh-", "ecdsa-", "sk-"].iter().any(|start| typed.starts_with(start)) && typed.contains(' ');
    let text = if is_text { typed.to_owned() } else { read_text(Path::new(typed))? };
    ensure!(!text.contains("PRIVATE KEY"), "that is a private key: give the .pub file beside it");
    ensure!(text.trim().lines().count() == 1, "give exactly one public key");
    let key =
        PublicKey::from_openssh(text.trim()).map_err(|error| anyhow!("that is no OpenSSH public key: {error}"))?;
    let is_known = matches!(
        key.algorithm(),
        Algorithm::Ed25519 | Algorithm::SkEd25519 | Algorithm::SkEcdsaSha2NistP256 | Algorithm::Rsa { .. }
    ) || matches!(key.algorithm(), Algorithm::Ecdsa { curve } if curve != EcdsaCurve::NistP521);
    ensure!(is_known, "{} keys are not supported: use Ed25519, ECDSA P-256 or P-384, or RSA", key.algorithm());
    spelled(&key)
}

/// As `ssh-keygen -l` prints it.
pub fn fingerprint(key: &str) -> String {
    PublicKey::from_openssh(key).map_or("?".into(), |key| key.fingerprint(HashAlg::Sha256).to_string())
}

/// The key that signed a draft, if it has a signature.
pub fn signer_of(draft: &Draft) -> Result<Option<String>> {
    if draft.signature.is_empty() {
        return Ok(None);
    }
    let checked = SshSig::from_pem(&draft.signature).and_then(|signature| {
        let key = PublicKey::from(signature.public_key().clone());
        key.verify(NAMESPACE, &draft.message(), &signature).map(|()| key)
    });
    spelled(&checked.ok().context("its signature does not match what it says")?).map(Some)
}

#[derive(Clone)]
pub struct Signer {
    pub key: String,
    /// If this is `None`, ssh-agent signs.
    private: Option<Arc<PrivateKey>>,
}

async fn openssh(command: &mut Command, input: &[u8], within: Duration) -> Result<String> {
    let run = async {
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).kill_on_drop(true);
        let mut child = command.spawn().context("OpenSSH's client tools are not installed")?;
        // A tool that has failed closes its input. Its error output explains more than the write error would.
        child.stdin.take().context("it has no input")?.write_all(input).await.ok();
        let output = child.wait_with_output().await?;
        ensure!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr).trim().replace('\n', " "));
        Ok(String::from_utf8(output.stdout)?)
    };
    tokio::time::timeout(within, run).await.context("it did not answer")?
}

impl Signer {
    /// A public key, or a private one with a passphrase, names the key that the agent is to use.
    fn of_file(path: &Path) -> Result<Self> {
        let text = read_text(path)?.trim().replace("\r\n", "\n");
        let wrong = |error| anyhow!("{} is not a key in OpenSSH's format: {error}", path.display());
        if !text.contains("PRIVATE KEY") {
            return Ok(Self { key: spelled(&PublicKey::from_openssh(&text).map_err(wrong)?)?, private: None });
        }
        let private = PrivateKey::from_openssh(&text).map_err(wrong)?;
        let on_token = matches!(private.algorithm(), Algorithm::SkEd25519 | Algorithm::SkEcdsaSha2NistP256);
        let key = spelled(private.public_key())?;
        Ok(Self { key, private: (!private.is_encrypted() && !on_token).then(|| private.into()) })
    }

    /// The key in `file`, or else those in the agent.
    pub async fn available(file: Option<&PathBuf>) -> Result<Vec<Self>> {
        if let Some(file) = file {
            return Ok(vec![Self::of_file(file)?]);
        }
        let listed = openssh(Command::new("ssh-add").arg("-L"), &[], LIST_WITHIN).await.unwrap_or_default();
        let keys = listed.lines().filter_map(|line| spelled(&PublicKey::from_openssh(line).ok()?).ok());
        Ok(keys.map(|key| Self { key, private: None }).collect())
    }

    pub async fn sign(&self, message: &[u8]) -> Result<String> {
        if let Some(private) = &self.private {
            return Ok(private.sign(NAMESPACE, HashAlg::Sha512, message)?.to_pem(LineEnding::LF)?);
        }
        let public = tempfile::NamedTempFile::new()?;
        std::fs::write(&public, &self.key)?;
        let mut command = Command::new("ssh-keygen");
        command.args(["-q", "-Y", "sign", "-n", NAMESPACE, "-f"]).arg(public.path());
        let signed = openssh(&mut command, message, SIGN_WITHIN).await;
        signed.with_context(|| format!("ssh-agent did not sign with {}; add it with ssh-add", fingerprint(&self.key)))
    }
}

#[cfg(test)]
impl Signer {
    pub fn from_seed(seed: u8) -> Self {
        let private = PrivateKey::from(ssh_key::private::Ed25519Keypair::from_seed(&[seed; 32]));
        Self { key: spelled(private.public_key()).unwrap(), private: Some(private.into()) }
    }
}
