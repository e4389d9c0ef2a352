//! Static checks of the source tree and the manual.

mod doc_links;
mod import_graph;
mod module_layering;
