//! Reaching a cluster as kubectl does.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use cliquet_api::flags::duration;
use cliquet_api::intent::excerpt;
use cliquet_api::names::is_name;
use cliquet_service::cluster::client_for;
use kube::config::{KubeConfigOptions, Kubeconfig};
use kube::{Client, Config};

#[derive(clap::Parser)]
#[command(next_help_heading = "Cluster, as for kubectl")]
pub struct Target {
    /// The namespace; for inject, that of the objects that name none
    #[arg(short, long, global = true, value_name = "NAME")]
    pub namespace: Option<String>,
    /// Look at every namespace, even if one is named
    #[arg(short = 'A', long, global = true)]
    pub all_namespaces: bool,
    /// The kubeconfig file, in place of $KUBECONFIG or ~/.kube/config
    #[arg(long, global = true, value_name = "FILE")]
    kubeconfig: Option<PathBuf>,
    /// The context of the kubeconfig to use
    #[arg(long, global = true, value_name = "NAME")]
    context: Option<String>,
    /// The cluster of the kubeconfig to use
    #[arg(long, global = true, value_name = "NAME")]
    cluster: Option<String>,
    /// The user of the kubeconfig to use
    #[arg(long, global = true, value_name = "NAME")]
    user: Option<String>,
    /// The user or service account to act as
    #[arg(long = "as", global = true, value_name = "NAME")]
    as_user: Option<String>,
    /// A group of that user; may be repeated
    #[arg(long, global = true, value_name = "NAME", requires = "as_user")]
    as_group: Vec<String>,
    /// The uid of that user
    #[arg(long, global = true, value_name = "UID", requires = "as_user")]
    as_uid: Option<String>,
    /// The API server's address
    #[arg(short, long, global = true, value_name = "URL")]
    server: Option<String>,
    /// A bearer token for it
    #[arg(long, global = true, value_name = "TOKEN")]
    token: Option<String>,
    /// The certificates by which it is trusted
    #[arg(long, global = true, value_name = "FILE")]
    certificate_authority: Option<PathBuf>,
    /// The client's certificate
    #[arg(long, global = true, value_name = "FILE", requires = "client_key")]
    client_certificate: Option<String>,
    /// Its key
    #[arg(long, global = true, value_name = "FILE", requires = "client_certificate")]
    client_key: Option<String>,
    /// The name that the server's certificate must have
    #[arg(long, global = true, value_name = "NAME")]
    tls_server_name: Option<String>,
    /// Do not check the server's certificate
    #[arg(long, global = true, value_name = "BOOL", num_args = 0..=1, require_equals = true, default_missing_value = "true")]
    insecure_skip_tls_verify: Option<bool>,
    /// How long the server may be silent. No call waits over 10 s
    #[arg(long, global = true, value_name = "TIME", value_parser = seconds_or_duration)]
    request_timeout: Option<Duration>,
    #[command(flatten)]
    _idle: Idle,
}

// Scripts pass these to every kubectl command. They tune a cache, compression and a log that this one does not have.
#[derive(clap::Args)]
struct Idle {
    #[arg(long, global = true, hide = true)]
    cache_dir: Option<PathBuf>,
    #[arg(long, global = true, hide = true, num_args = 0..=1, require_equals = true, default_missing_value = "true")]
    disable_compression: Option<bool>,
    #[arg(short, long, global = true, hide = true)]
    v: Option<u8>,
}

fn seconds_or_duration(text: &str) -> Result<Duration, String> {
    text.parse().map(Duration::from_secs).or_else(|_| duration(text).map_err(|error| error.to_string()))
}

impl Target {
    pub async fn connect(&self) -> Result<Client> {
        let server = self
            .server
            .as_ref()
            .map(|url| url.parse().with_context(|| format!("--server {} is no URL", excerpt(url))));
        let mut config = match (self.stored_config().await, server.transpose()?) {
            (stored, None) => stored.context("cannot find a cluster to connect to")?,
            (Ok(mut stored), Some(url)) => {
                stored.cluster_url = url;
                stored
            }
            (Err(_), Some(url)) => Config::new(url),
        };
        if let Some(namespace) = &self.namespace {
            ensure!(is_name(namespace), "{} is not the name of a namespace", excerpt(namespace));
            config.default_namespace.clone_from(namespace);
        }
        config.root_cert_file = self.certificate_authority.clone().or(config.root_cert_file);
        config.tls_server_name = self.tls_server_name.clone().or(config.tls_server_name);
        config.accept_invalid_certs = self.insecure_skip_tls_verify.unwrap_or(config.accept_invalid_certs);
        config.read_timeout = self.request_timeout.filter(|it| !it.is_zero()).or(config.read_timeout);
        let login = &mut config.auth_info;
        if let Some(token) = &self.token {
            (login.token, login.token_file, login.exec, login.auth_provider) =
                (Some(token.clone().into()), None, None, None);
        }
        if self.client_certificate.is_some() {
            (login.client_certificate, login.client_key) =
                (self.client_certificate.clone(), self.client_key.clone());
            (login.client_certificate_data, login.client_key_data) = (None, None);
        }
        if self.as_user.is_some() {
            (login.impersonate, login.impersonate_uid) = (self.as_user.clone(), self.as_uid.clone());
            login.impersonate_groups = Some(self.as_group.clone());
        }
        client_for(config)
    }

    async fn stored_config(&self) -> Result<Config> {
        let options = KubeConfigOptions {
            context: self.context.clone(),
            cluster: self.cluster.clone(),
            user: self.user.clone(),
        };
        Ok(match (&self.kubeconfig, [&self.context, &self.cluster, &self.user]) {
            (Some(file), _) => Config::from_custom_kubeconfig(Kubeconfig::read_from(file)?, &options).await?,
            (None, [None, None, None]) => Config::infer().await?,
            (None, _) => Config::from_kubeconfig(&options).await?,
        })
    }

    /// For the commands that look at every namespace unless one is named.
    pub fn only_namespace(&self) -> Option<&str> {
        self.namespace.as_deref().filter(|_| !self.all_namespaces)
    }

    /// For the commands that are given an object's name.
    pub fn require_one_namespace(&self) -> Result<()> {
        ensure!(
            !self.all_namespaces,
            "an object cannot be found by name in all namespaces; name one with -n"
        );
        Ok(())
    }

    /// The flags that aim a printed kubectl command at the same cluster. No secret is among them.
    pub fn flags(&self) -> Vec<String> {
        let file = self.kubeconfig.as_ref().map(|file| file.display().to_string());
        let named = [
            ("kubeconfig", &file),
            ("context", &self.context),
            ("cluster", &self.cluster),
            ("user", &self.user),
            ("server", &self.server),
            ("as", &self.as_user),
        ];
        let groups = self.as_group.iter().map(|group| format!("--as-group={group}"));
        named
            .into_iter()
            .filter_map(|(name, value)| Some(format!("--{name}={}", value.as_ref()?)))
            .chain(groups)
            .collect()
    }
}
