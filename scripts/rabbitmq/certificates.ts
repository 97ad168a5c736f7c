import { readFile } from "node:fs/promises"
import { join } from "node:path"
import { run } from "../system/process.ts"

/** What a client needs, as PEM text. */
export interface ClientCertificates {
  readonly ca: string
  readonly cert: string
  readonly key: string
}

/** Writes a private CA (`ca.pem`), and `server` and `client` pairs (`.pem`, `.key`) signed by it, into a directory. */
export const makeCertificates = async (cwd: string): Promise<ClientCertificates> => {
  const issue = (name: string, rest: string) => {
    const request = `req -x509 -newkey rsa:2048 -nodes -days 7 -subj /CN=${name} -keyout ${name}.key -out ${name}.pem`
    return run("openssl", `${request} ${rest}`.split(" "), { cwd })
  }
  const signed = "-CA ca.pem -CAkey ca.key -addext basicConstraints=critical,CA:FALSE"
  await issue("ca", "-addext keyUsage=critical,keyCertSign")
  await issue("server", `${signed} -addext subjectAltName=DNS:localhost,IP:127.0.0.1`)
  await issue("client", signed)
  const read = (file: string) => readFile(join(cwd, file), "utf8")
  return { ca: await read("ca.pem"), cert: await read("client.pem"), key: await read("client.key") }
}
