import { describe, expect, it } from "@effect/vitest"
import { readFileSync } from "node:fs"
import { dirname, join, relative } from "node:path"
import { projectRoot } from "../support/index.ts"

/** Follows every import that is not erased: the source marks the others with `import type`. */
const loadedBy = (entry) => {
  const files = new Set([join(projectRoot, entry)])
  const packages = new Set()
  for (const file of files) {
    const imports = readFileSync(file, "utf8").matchAll(
      /^(?:import|export) (?!type )(?:[\w\s{},*]+ from )?"(.+)"|\bimport\("(.+)"\)/gm
    )
    for (const [, fixed, dynamic] of imports) {
      const specifier = fixed ?? dynamic
      if (specifier.startsWith(".")) files.add(join(dirname(file), specifier))
      else if (!specifier.startsWith("node:")) packages.add(specifier)
    }
  }
  return { files: [...files].map((file) => relative(projectRoot, file)), packages: [...packages] }
}

const optional = /(^|\/)(testing|memory|sql|cli)(\/|$)/

describe("importing", () => {
  it("the core loads neither the in-memory broker, nor sql, nor the command line", () => {
    const { files, packages } = loadedBy("src/index.ts")
    expect(files).toContain("src/internal/transport/amqplib/writer.ts")
    expect([...files, ...packages].filter((name) => optional.test(name))).toEqual([])
  })

  it("the core loads no package but effect and amqplib", () => {
    const roots = loadedBy("src/index.ts").packages.map((name) => name.split("/")[0])
    expect(new Set(roots)).toEqual(new Set(["effect", "amqplib"]))
  })

  it("effect-rabbitmq/testing loads the in-memory broker, and no test runner", () => {
    const { files, packages } = loadedBy("src/testing/index.ts")
    expect(files.filter((name) => optional.test(name))).toContain("src/internal/transport/memory/queue.ts")
    expect(packages.filter((name) => !/^(effect|amqplib)(\/|$)/.test(name))).toEqual([])
  })
})
