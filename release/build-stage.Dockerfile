# Nothing is compiled: the binary lies beside this file. The base is here for its root certificates.
FROM buildpack-deps:bookworm-curl AS build
COPY tensord LICENSE THIRD_PARTY_LICENSES /release/

