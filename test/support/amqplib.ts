import { createRequire } from "node:module"

const require = createRequire(import.meta.url)

/** One of amqplib's own modules, which its package does not export, to compare the library's wire format with. */
export const amqplibModule = (name: "codec" | "defs" | "frame") =>
  createRequire(require.resolve("amqplib"))(`./lib/${name}.js`)
