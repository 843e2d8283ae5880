"""What a page is like once headless Chromium has laid it out."""

import html
import json
import os
import re
import shutil
import subprocess

import pytest

# A frame gives the page any width, which a headless window does not.
HOST = """<iframe style="width: WIDTHpx; border: 0" srcdoc="PAGE" onload="
  const page = this.contentDocument;
  page.querySelectorAll('details').forEach(each => each.open = true);
  document.body.textContent = JSON.stringify({
    overflow: page.documentElement.scrollWidth - page.documentElement.clientWidth,
    text: page.body.innerText,
    tags: [...new Set([...page.querySelectorAll('*')].map(each => each.localName))],
    images: [...page.images].map(each => each.naturalWidth),
    fetched: this.contentWindow.performance.getEntriesByType('resource').map(each => each.name),
    links: [...page.links].map(each => !!page.getElementById(each.hash.slice(1))),
  })"></iframe>"""
FLAGS = """--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking
--disable-component-update --disable-sync --dump-dom"""


def laid_out(page, width, folder):
    chromium = shutil.which("chromium") or pytest.skip("Chromium is not installed")
    host = folder / "host.html"
    framed = HOST.replace("WIDTH", str(width)).replace("PAGE", html.escape(page.read_text("utf-8")))
    host.write_text(f'<meta charset="utf-8">{framed}', "utf-8")
    as_root = ["--no-sandbox"] * (hasattr(os, "geteuid") and os.geteuid() == 0)
    command = [chromium, *FLAGS.split(), *as_root, f"--user-data-dir={folder / 'profile'}"]
    dom = subprocess.run([*command, host.as_uri()], capture_output=True, check=True, timeout=120)
    return json.loads(html.unescape(re.search("<body>(.*)</body>", dom.stdout.decode())[1]))
