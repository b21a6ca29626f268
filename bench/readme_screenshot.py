"""Makes docs/images/search-page.png: python -m bench.readme_screenshot FOLDER

It draws captioned pictures into FOLDER, indexes them with SigLIP, serves, and photographs the page
in Chromium, on a desktop and on a phone.
"""

import csv
import io
import json
import shutil
import subprocess
import sys
from itertools import product
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageOps
from playwright.sync_api import sync_playwright

OUTPUT = Path(__file__).parent.parent / "docs" / "images" / "search-page.png"
QUERY = "&q=a+red+boat+at+sunset"
PAINTS = {"red": "#d7372f", "yellow": "#f4c531", "green": "#2f9e5b", "blue": "#2563c9"}
#: The sky's top and bottom, the sun or moon, and how bright the ground is.
TIMES = {
    "by day": ((80, 160, 230), (205, 232, 250), "#fff6c2", 1.0),
    "at sunset": ((96, 70, 150), (255, 170, 90), "#ffe08a", 0.8),
    "at night": ((10, 16, 48), (44, 62, 118), "#f2f2e4", 0.5),
}
#: The ground, and polygons or ovals (four numbers) in a unit square. None stands for the paint.
THINGS = {
    "boat": ("sea", [
        (None, [.08, .8, .92, .8, .76, 1, .22, 1]), ("#5b4636", [.49, 0, .51, 0, .51, .8, .49, .8]),
        ("#fffdf5", [.47, .06, .47, .74, .12, .74]), (None, [.53, .14, .86, .74, .53, .74]),
    ]),
    "lighthouse": ("sea", [
        ("#59606b", [.15, .88, .85, 1.08]), ("#fffdf5", [.42, .25, .58, .25, .66, .95, .34, .95]),
        (None, [.405, .4, .595, .4, .612, .54, .388, .54]),
        (None, [.371, .68, .629, .68, .645, .82, .355, .82]),
        ("#ffe98a", [.44, .12, .56, .12, .56, .25, .44, .25]), (None, [.39, .12, .5, 0, .61, .12]),
    ]),
    "house": ("land", [
        (None, [.15, .5, .85, .5, .85, 1, .15, 1]), ("#4a3b36", [.05, .52, .5, .15, .95, .52]),
        ("#fffdf5", [.25, .62, .43, .62, .43, .8, .25, .8]),
        ("#4a3b36", [.56, .66, .74, .66, .74, 1, .56, 1]),
    ]),
    "balloon": ("land", [
        (None, [.2, -.35, .8, .27]), (None, [.25, .12, .75, .12, .55, .4, .45, .4]),
        ("#fffdf5", [.41, -.35, .59, .38]), ("#7a5230", [.44, .47, .56, .47, .55, .57, .45, .57]),
        ("#4a3b36", [.49, .38, .51, .38, .51, .47, .49, .47]),
    ]),
}  # fmt: skip


def scene(thing, paint, time, random, side=768):
    (top, bottom, sun, light), (ground, shapes) = TIMES[time], THINGS[thing]
    horizon = random.uniform(0.58, 0.68)
    sky = np.linspace(top, bottom, int(side * horizon) + 1).astype(np.uint8)
    image = Image.new("RGB", (side, side))
    image.paste(Image.fromarray(np.repeat(sky[:, None], side, axis=1)))
    pen = ImageDraw.Draw(image)
    for x, y in side * random.random((50 * (time == "at night"), 2)) * [1, horizon]:
        pen.circle((x, y), 2.5, "white")
    height = horizon - 0.03 if time == "at sunset" else random.uniform(0.12, 0.25)
    pen.circle((side * random.choice([0.16, 0.84]), side * height), side * 0.08, sun)
    across, (swell, waves) = np.linspace(0, 1, 80), (0.006, 45) if ground == "sea" else (0.03, 6)
    for band in range(4):
        edge = horizon + 0.09 * band + swell * (np.sin(waves * across + 6 * random.random()) - 1)
        shade = np.array((46, 134, 190) if ground == "sea" else (124, 180, 92)) * (1 - 0.1 * band)
        outline = [*zip(side * across, side * edge, strict=True), (side, side), (0, side)]
        pen.polygon(outline, tuple((light * shade).astype(int)))
    size = side * random.uniform(0.48, 0.62)
    corner = [side * random.uniform(0.42, 0.58) - size / 2, side * 0.85 - size]
    for colour, points in shapes:
        placed = (np.reshape(points, (-1, 2)) * size + corner).ravel().tolist()
        (pen.ellipse if len(points) == 4 else pen.polygon)(placed, colour or PAINTS[paint])
    return image.reduce(2)


def main(folder):
    photos, captions, collection = folder / "photos", folder / "captions.csv", folder / "postcards"
    photos.mkdir(parents=True, exist_ok=True)
    random, rows = np.random.default_rng(0), [("image", "caption", "subject", "ground", "year")]
    for number, (thing, paint, time) in enumerate(product(THINGS, PAINTS, TIMES)):
        scene(thing, paint, time, random).save(photos / f"{number:03}.png")
        caption, year = f"A {paint} {thing} {time}", 1950 + 7 * number % 30
        rows.append((f"{number:03}.png", caption, thing, THINGS[thing][0], year))
    with captions.open("w", newline="") as file:
        csv.writer(file).writerows(rows)
    xmodal = [sys.executable, "-m", "xmodal"]
    subprocess.check_call([*xmodal, "index", photos, "--captions", captions, "-o", collection])
    serve = [*xmodal, "serve", collection, "--port", "0", "--json"]
    with subprocess.Popen(serve, stdout=subprocess.PIPE) as server, sync_playwright() as driver:
        try:
            address = json.loads(server.stdout.readline())["url"] + QUERY
            flags = [
                "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
                "--no-proxy-server",
            ]
            browser = driver.chromium.launch(executable_path=shutil.which("chromium"), args=flags)
            both = Image.new("RGB", (1100 + 375 + 6, 764), "#8a949c")
            for left, width in ((2, 1100), (1104, 375)):
                page = browser.new_page(viewport={"width": width, "height": 760})
                page.goto(address)
                both.paste(Image.open(io.BytesIO(page.screenshot())), (left, 2))
            ImageOps.posterize(both, 6).save(OUTPUT, optimize=True)  # a smaller file
        finally:
            server.terminate()


if __name__ == "__main__":
    main(Path(sys.argv[1]))
