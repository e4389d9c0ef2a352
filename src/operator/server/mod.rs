//! The TLS server that pods and the CSI driver call. Each connection carries one request, which is authenticated with a
//! pod-bound service account token.

mod accept;
mod auth;
mod eviction;
mod forge_writes;
mod handlers;
mod pending_connections;
mod repo_lookup;
mod response;
mod run_handler;
mod status_batcher;
mod token_review;
mod volumes;
mod work_upload;

pub(super) use accept::serve;
