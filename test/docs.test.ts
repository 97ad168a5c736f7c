import { describe, expect, it } from "@effect/vitest"
import { existsSync, mkdirSync, mkdtempSync, readdirSync, readFileSync, rmSync, writeFileSync } from "node:fs"
import { dirname, join, resolve } from "node:path"
import { compilerErrors } from "./support/compiler.ts"
import { projectRoot } from "./support/index.ts"

const read = (name) => ({ name, text: readFileSync(resolve(projectRoot, name), "utf8") })

const pages = ["README.md", ...readdirSync(projectRoot + "docs").map((file) => `docs/${file}`)]
  .filter((name) => name.endsWith(".md") && existsSync(projectRoot + name))
  .map(read)

const FENCED = /^ *```(\w*).*\n([^]*?)^ *```$/gm

const lineAt = (text, index) => text.slice(0, index).split("\n").length

/** The compiler's errors in the pages' TypeScript blocks, as `page:line: message`. */
const typeErrors = (checked) => {
  const blocks = checked.flatMap(({ name, text }) =>
    [...text.matchAll(FENCED)]
      .filter(([, language]) => language === "ts" || language === "typescript")
      .map((match) => ({ name, fence: lineAt(text, match.index), code: match[2] }))
  )
  // Inside the checkout, so that imports resolve.
  const cache = join(projectRoot, ".cache")
  mkdirSync(cache, { recursive: true })
  const directory = mkdtempSync(join(cache, "docs-"))
  try {
    const files = blocks.map((_, index) => `block${index}.mts`)
    blocks.forEach(({ code }, index) => writeFileSync(join(directory, files[index]), code))
    const config = { extends: projectRoot + "tsconfig.json", files, include: [] }
    writeFileSync(join(directory, "tsconfig.json"), JSON.stringify(config))
    return compilerErrors(directory)
      .replace(/^block(\d+)\.mts\((\d+),\d+\)/gm, (_, index, line) => {
        const { fence, name } = blocks[index]
        return `${name}:${fence + Number(line)}`
      })
      .split(/\n(?! )/)
  } finally {
    rmSync(directory, { recursive: true })
  }
}

const prose = (text) => text.replace(FENCED, (block) => block.replace(/[^\n]/g, ""))

/** As GitHub derives them from the headings. */
const anchorsOf = (text) =>
  [...prose(text).matchAll(/^#+ (.*)$/gm)].map(([, heading]) =>
    heading
      .toLowerCase()
      .replace(/[^\p{L}\p{N}_ -]/gu, "")
      .replaceAll(" ", "-")
  )

const brokenLinks = (checked) =>
  checked.flatMap((page) => {
    const text = prose(page.text).replace(/`[^`\n]*`/g, "")
    return [...text.matchAll(/\]\((?![a-z]+:)([^)#\s]*)(?:#([^)\s]*))?\)/g)]
      .filter(([, path, anchor]) => {
        const target = resolve(projectRoot, dirname(page.name), path)
        if (!existsSync(target)) return true
        if (anchor === undefined || !(path === "" || path.endsWith(".md"))) return false
        return !anchorsOf((path === "" ? page : read(target)).text).includes(anchor)
      })
      .map((match) => `${page.name}:${lineAt(text, match.index)}: ${match[0].slice(2, -1)}`)
  })

describe("the manual", () => {
  it("has only TypeScript blocks that compile, each as a module of its own", { timeout: 180_000 }, () => {
    // One run of the compiler also shows that the check can fail, and that it names the page and the line.
    const wrong = { name: "wrong.md", text: "# Wrong\n\n```ts\nconst a = 1\nconst b: string = a\n```\n" }
    expect(typeErrors([...pages, wrong])).toEqual([expect.stringMatching(/^wrong\.md:5: error TS2322/)])
  })

  it("has only relative links that lead to a file and a heading", () => {
    const wrong = { name: "wrong.md", text: "# A `b`\n[a](#a-b) [b](LICENSE)\n[c](gone.md) [d](#gone)" }
    expect(brokenLinks([...pages, wrong])).toEqual(["wrong.md:3: gone.md", "wrong.md:3: #gone"])
  })
})
