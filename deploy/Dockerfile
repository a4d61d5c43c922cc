# From the repository's root:
#
#   docker build -f deploy/Dockerfile -t cairn:0.1.0 .
#   docker build -f deploy/Dockerfile -t cairn:0.1.0-a3 --build-arg BASE_IMAGE=ascendai/cann:8.5.0-a3-ubuntu22.04-py3.11 .
#
# The base may be Debian, Ubuntu or openEuler. cairn loads CANN when it starts, so the build does not use it.
ARG BASE_IMAGE=debian:12

FROM ${BASE_IMAGE} AS libraries
USER root
COPY scripts/install-packages /opt/setup/scripts/
COPY deploy/docker/install-libraries /opt/setup/deploy/docker/
# openEuler keeps Open MPI to itself.
ENV PATH=${PATH}:/usr/lib64/openmpi/bin
ENV PKG_CONFIG_PATH=/usr/lib64/openmpi/lib/pkgconfig:/usr/local/lib/pkgconfig
RUN /opt/setup/deploy/docker/install-libraries

FROM libraries AS build
COPY . /src
RUN /src/scripts/build build cairn -DCAIRN_MPI=ON

FROM libraries
# sshd lets in only a user who has a shell, and whose password is absent and not locked.
RUN groupadd --gid 10001 cairn && useradd --uid 10001 --gid 10001 --create-home --shell /bin/bash --password '*' cairn
COPY --from=build /src/build/cairn /usr/local/bin/
COPY deploy/bin/cairn-mpirun deploy/bin/cairn-pod /usr/local/bin/
USER 10001:10001
RUN cairn --version
EXPOSE 8080
ENTRYPOINT ["cairn"]
CMD ["--help"]
